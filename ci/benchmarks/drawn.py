"""A seeded generator of realistic networks, so that speed is measured where nobody tuned it."""

import dataclasses
import math
import random

from . import workloads as spec

OPTIMIZERS = "sgd momentum adam adam adam adamw adamax nadam rmsprop adagrad adadelta lion".split()  # noqa: SIM905
MOST_FLOPS = 2e10  # In a step, so that the slowest rival finishes.
EPOCH_FLOPS = 6e10
EPOCH_ELEMENTS = 10**7


class _Draw(random.Random):
    """Each method returns a row's shape, the layers before the last, and a batch size."""

    def __init__(self, seed):
        super().__init__(seed)
        self.act = spec.Activation(
            self.choice(["relu"] * 5 + ["gelu", "silu", "leaky_relu", "tanh", "elu"])
        )
        self.gated = self.random() < 0.2

    def size(self, low, high):
        """Draw evenly on a logarithmic scale. Half of all sizes are round, as people pick them."""
        exponent = self.uniform(math.log2(low), math.log2(high))
        return round(2 ** (round(exponent) if self.random() < 0.5 else exponent))

    def ending(self, norm):
        return (*norm, spec.Gate() if self.gated else self.act)

    def head(self, shape, layers):
        pooled = math.prod(spec.shape_after(layers, shape)) > 8192 or self.random() < 0.5
        hidden = (spec.Dense(self.size(32, 256)), self.act) if self.random() < 0.5 else ()
        return (*layers, spec.GlobalAverage() if pooled else spec.Flatten(), *hidden, *self.drop())

    def drop(self):
        return (spec.Dropout(self.choice([0.1, 0.25, 0.5])),) if self.random() < 0.3 else ()

    def image(self):
        height = self.size(24, 96)
        width = height if self.random() < 0.7 else self.size(24, 96)
        return height, width, self.choice([1, 3, 3])

    def mlp(self):
        norm, layers = self.choice([(), (), (spec.BatchNorm(),), (spec.LayerNorm(),)]), []
        for _ in range(self.randint(1, 4)):
            layers += [spec.Dense(width := self.size(24, 1024)), *self.ending(norm), *self.drop()]
            if self.random() < 0.2:
                layers += [spec.Residual((spec.Dense(width), self.act, spec.Dense(width)))]
        return (self.size(8, 2000),), layers, self.size(16, 512)

    def cnn(self):
        shape, filters, layers = self.image(), self.size(8, 48), []
        norm = self.choice([(), (), (spec.BatchNorm(),), (spec.BatchNorm(),), None])
        padding, shrink = self.choice(["same", "valid"]), self.choice(["max", "max", "mean", None])
        for _ in range(self.randint(2, 4)):
            if min(spec.shape_after(layers, shape)[:2]) < 11:
                break
            groups = (spec.GroupNorm(math.gcd(filters, 4)),)
            for _ in range(repeats := self.randint(1, 2)):
                stride = 2 if shrink is None and (repeats := repeats - 1) == 0 else 1
                layers += [spec.Conv(filters, self.choice([3, 3, 3, 5]), padding, stride)]
                layers += self.ending(groups if norm is None else norm)
            layers += {"max": [spec.MaxPool()], "mean": [spec.AveragePool()], None: []}[shrink]
            filters = round(filters * self.choice([1.5, 2]))
        return shape, self.head(shape, layers), self.size(16, 128)

    def resnet(self):
        shape, filters, norm = self.image(), self.size(16, 64), spec.BatchNorm()
        stem = self.choice([(3, "same", 1), (5, "same", 2), (7, "same", 2)])
        layers, narrow = [spec.Conv(filters, *stem), norm, self.act], self.random() < 0.4
        for stride in [1, 2, 2][: self.randint(2, 3)]:
            filters *= stride
            inner = filters // 2 if narrow else filters
            first = (spec.Conv(inner, 1, "same"), norm, self.act) if narrow else ()
            main = (*first, spec.Conv(inner, 3, "same", stride), *self.ending([norm]))
            main += (spec.Conv(filters, 1 if narrow else 3, "same"), norm)
            shortcut = (spec.Conv(filters, 1, "same", stride), norm) if stride > 1 else ()
            layers += [spec.Residual(main, shortcut), self.act]
        return shape, (*layers, spec.GlobalAverage()), self.size(8, 96)

    def mobile(self):
        shape, filters, norm = self.image(), self.size(16, 40), spec.BatchNorm()
        layers = [spec.Conv(filters, 3, "same", 2), norm, self.act]
        for stride in [1, 2, 1, 2][: self.randint(2, 4)]:
            wide = (spec.Conv(filters * self.randint(2, 4), 1, "same"), norm, self.act)
            block = (*wide, spec.Depthwise(self.choice([3, 3, 5]), stride), *self.ending([norm]))
            block += (spec.Conv(filters := filters * stride, 1, "same"), norm)
            layers += [spec.Residual(block)] if stride == 1 else block
        return shape, (*layers, spec.GlobalAverage()), self.size(8, 96)

    def hourglass(self):
        shape, filters, layers = self.image(), self.size(12, 48), []
        norm = self.choice([(), (spec.BatchNorm(),)])
        for scale in (1, 2):
            layers += [spec.Conv(filters * scale, 3, "same", 2), *self.ending(norm)]
        for scale in (1, 2)[: self.randint(1, 2)]:
            layers += [spec.Transposed(filters // scale, self.choice([2, 4])), *self.ending(norm)]
        return shape, self.head(shape, layers), self.size(8, 96)

    def signal(self):
        shape, filters, layers = (self.size(128, 2000), self.size(1, 12)), self.size(16, 64), []
        norm = self.choice([(), (spec.BatchNorm(),), (spec.LayerNorm(),)])
        for _ in range(self.randint(2, 3)):
            stride = self.choice([1, 1, 2])
            layers += [spec.Conv(filters, self.choice([3, 5, 7, 9]), "same", stride)]
            layers += [*self.ending(norm), *[spec.MaxPool()] * (stride == 1)]
            filters = round(filters * self.choice([1, 1.5, 2]))
        return shape, self.head(shape, layers), self.size(16, 128)

    def text(self):
        shape, layers = (
            (self.size(20, 300),),
            [spec.Embedding(self.size(500, 30_000), self.size(16, 128))],
        )
        for _ in range(self.randint(0, 2)):
            layers += [spec.Conv(self.size(32, 128), self.choice([3, 5]), "same"), *self.ending(())]
        return shape, self.head(shape, layers), self.size(16, 128)


# Any ten seeds in a row have these.
FAMILIES = "mlp cnn resnet signal mlp mobile cnn text hourglass mlp".split()  # noqa: SIM905


def draw(seed):
    """Return the workload that a seed stands for."""
    random = _Draw(seed)
    while True:
        shape, layers, batch_size = getattr(random, FAMILIES[seed % len(FAMILIES)])()
        layers = (*layers, spec.Dense(random.size(16, 100) if random.random() < 0.3 else 10))
        optimizer, own_loss = random.choice(OPTIMIZERS), random.random() < 0.25
        rate = 1e-4 if optimizer == "lion" else 1e-3
        workload = spec.Workload(shape, layers, batch_size, optimizer, 0, 0, rate, own_loss)
        if (flops := spec.matrix_flops(workload)) <= MOST_FLOPS:
            steps = min(EPOCH_FLOPS / flops, EPOCH_ELEMENTS / (batch_size * math.prod(shape)), 400)
            rows = batch_size * max(8, int(steps))
            return dataclasses.replace(workload, rows=rows, short_rows=rows)


def find(name):
    """Return one of the fixed workloads, or for a name such as "cnn-101" that of its seed."""
    return spec.WORKLOADS.get(name) or draw(int(name.rpartition("-")[2]))


def name_of(seed):
    return f"{FAMILIES[seed % len(FAMILIES)]}-{seed}"
