"""Teach a small network by the answers of a larger one, which is called distillation.

The student sees only a few images. Alone, it learns from their labels. With the teacher, it also
learns how likely the teacher finds each other class. That takes only a `compute_loss`.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import xpnet
from xpnet import layers, ops

TEMPERATURE = 4.0

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", help="numpy (the default), cupy, cupy:1 or auto")
parser.add_argument("--data", choices=xpnet.datasets.names(), default="mnist")
parser.add_argument("--epochs", type=int, default=3, help="the teacher's")
parser.add_argument("--images", type=int, default=1000, help="how many the student sees")
parser.add_argument("--student-epochs", type=int, default=60)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--picture", default="distillation.png", help="default: distillation.png")
options = parser.parse_args()

xpnet.seed(options.seed)
xpnet.set_backend(options.backend)
data = xpnet.datasets.load(options.data)
x, x_test = data.x_train / np.float32(255), data.x_test / np.float32(255)


class Distiller(xpnet.Model):
    def __init__(self, student, teacher):
        super().__init__()
        self.student, self.teacher = student, teacher
        teacher.trainable = False

    def call(self, x):
        return self.student(x)

    def compute_loss(self, x, y, y_pred, sample_weight=None):
        # A temperature flattens the probabilities, so that the unlikely classes count too.
        wanted = ops.softmax(self.teacher(x) / TEMPERATURE)
        soft = -ops.mean(ops.sum(wanted * ops.log_softmax(y_pred / TEMPERATURE), axis=-1))
        hard = super().compute_loss(x, y, y_pred, sample_weight)
        return 0.1 * hard + 0.9 * TEMPERATURE**2 * soft


def train(model, x, y, epochs):
    rate = xpnet.schedules.CosineDecay(0.003)
    model.compile(xpnet.optimizers.Adam(rate), "crossentropy", metrics=["accuracy"])
    history = model.fit(x, y, epochs=epochs, validation_data=(x_test, data.y_test), verbose=0)
    return history.history["val_accuracy"]


teacher = xpnet.Sequential(
    [
        xpnet.Input((28, 28, 1)),
        layers.Conv2D(16, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dense(10),
    ]
)
best = train(teacher, x, data.y_train, options.epochs)[-1]

student = xpnet.Sequential(
    [xpnet.Input((28, 28, 1)), layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(10)]
)
start, few = student.get_weights(), (x[: options.images], data.y_train[: options.images])
curves = {"student alone": train(student, *few, options.student_epochs)}
student.set_weights(start)
curves["student with teacher"] = train(Distiller(student, teacher), *few, options.student_epochs)

print(f"Test accuracy, teacher: {best:.2%}")
figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
axes.axhline(best, color="gray", linestyle="--", label="teacher")
for name, curve in curves.items():
    print(f"Test accuracy, {name}: {curve[-1]:.2%}")
    axes.plot(range(1, len(curve) + 1), curve, label=name)
axes.set(xlabel="epoch", ylabel="test accuracy")
axes.legend()
figure.savefig(options.picture)
print(f"Wrote {options.picture}")
