"""Small models that define their own steps."""

import numpy as np

import xpnet
from xpnet import layers, metrics, ops, optimizers


def mlp(units, inputs=4):
    return xpnet.Sequential([xpnet.Input((inputs,)), layers.Dense(8, "tanh"), layers.Dense(units)])


def images():
    return np.random.default_rng(0).random((40, 6), "float32")


def descend(optimizer, loss, model):
    value, slopes = xpnet.value_and_grad(loss, wrt=model.trainable_weights)()
    optimizer.apply(slopes, model.trainable_weights)
    return value


class GAN(xpnet.Model):
    """It takes real rows, and draws its noise unless that comes with them."""

    def __init__(self, generator, discriminator):
        super().__init__()
        self.generator, self.discriminator = generator, discriminator
        self.d_loss = metrics.Mean(name="d_loss")

    def compile(self, g_optimizer, d_optimizer, **options):
        super().compile(**options)
        self.g_optimizer, self.d_optimizer = g_optimizer, d_optimizer

    def generator_loss(self, scores):
        return ops.mean(ops.softplus(-scores))

    def train_step(self, data):
        given = isinstance(data, tuple)
        real, z = data[0] if given else (data, xpnet.random.normal((data.shape[0], 3)))
        both = ops.concatenate([real, self.generator(z)], axis=0)
        signs = ops.concatenate([-ops.ones_like(z[:, :1]), ops.ones_like(z[:, :1])], axis=0)

        def telling():
            return ops.mean(ops.softplus(signs * self.discriminator(both)))

        def fooling():
            return self.generator_loss(self.discriminator(self.generator(z)))

        self.d_loss.update_state(descend(self.d_optimizer, telling, self.discriminator))
        g_loss = descend(self.g_optimizer, fooling, self.generator)
        return {"d_loss": self.d_loss.result(), "g_loss": g_loss}


def gan(kind=GAN, **options):
    model = kind(mlp(4, 3), mlp(1))
    model.compile(optimizers.Adam(0.01), optimizers.Adam(0.02), **options)
    return model


class VAE(xpnet.Model):
    """Its layers are built by its first step."""

    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = layers.Dense(4), layers.Dense(6)
        self.error, self.kl = metrics.Mean(name="error"), metrics.Mean(name="kl")

    def call(self, x):
        return self.decoder(self.encoder(x)[:, :2])

    def train_step(self, x):
        def loss():
            code = self.encoder(x)
            mean, log_variance = code[:, :2], code[:, 2:]
            z = mean + ops.exp(log_variance / 2) * xpnet.random.normal(mean.shape)
            error = ops.sum(ops.square(self.decoder(z) - x), axis=1)
            kl = ops.sum(ops.square(mean) + ops.exp(log_variance) - log_variance - 1, axis=1) / 2
            self.error.update_state(error)
            self.kl.update_state(kl)
            return ops.mean(error + kl)

        descend(self.optimizer, loss, self)
        return {metric.name: metric.result() for metric in self.metrics}


class Distiller(xpnet.Model):
    def __init__(self, student, teacher):
        super().__init__()
        self.student, self.teacher = student, teacher
        teacher.trainable = False

    def call(self, x):
        return self.student(x)

    def compute_loss(self, x, y, y_pred, sample_weight):
        return -ops.mean(ops.sum(ops.softmax(self.teacher(x)) * ops.log_softmax(y_pred), axis=-1))
