"""Time jobs that are short, or that keep bringing new shapes, beside eager PyTorch.

    python -m ci.benchmarks.new_shapes [job ...]

Each side of each job runs in a new process with an empty cache, so tracing and compiling count.
Importing the library does not. The figure is CPU time, which includes every thread.
"""

import argparse
import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

from .report import print_table

ROUNDS = 3
SEARCH = [
    (widths, activation)
    for widths in [(16,), (32,), (64,), (32, 16), (64, 32), (128, 64)]
    for activation in ("relu", "tanh")
]
rng = np.random.default_rng(0)


def floats(*shape):
    return rng.random(shape, np.float32)


def episodes():
    """Return 300 batches of 10 to 500 rows, no two of one size."""
    sizes = rng.permutation(np.arange(10, 501))[:300]
    return [(floats(n, 8), rng.integers(4, size=n), floats(n)) for n in sizes]


class Xpnet:
    """Each job prepares its data, and returns what is to be timed."""

    def __init__(self):
        import xpnet

        self.xpnet, self.layers = xpnet, xpnet.layers

    def mlp(self, inputs, widths, activation, outputs):
        hidden = [self.layers.Dense(width, activation) for width in widths]
        stack = [self.xpnet.Input((inputs,)), *hidden, self.layers.Dense(outputs)]
        return self.xpnet.Sequential(stack)

    def search(self):
        x, y = floats(1200, 20), rng.integers(3, size=1200)

        def run():
            for widths, activation in SEARCH:
                model = self.mlp(20, widths, activation, 3)
                model.compile("adam", "crossentropy", metrics=["accuracy"])
                model.fit(x[:900], y[:900], epochs=5, verbose=0)
                model.evaluate(x[900:], y[900:], verbose=0)

        return run

    def rows_train_on_batch(self):
        batches, model = episodes(), self.mlp(8, (64, 64), "tanh", 4)
        model.compile("adam", "crossentropy")
        return lambda: [model.train_on_batch(x, y, sample_weight=w) for x, y, w in batches]

    def rows_own_step(self):
        xpnet, batches, model = self.xpnet, episodes(), self.mlp(8, (64, 64), "tanh", 4)
        optimizer, weights = xpnet.optimizers.Adam(), model.trainable_weights

        @xpnet.jit
        def step(states, actions, returns):
            xp = xpnet.array_namespace(states)

            def loss():
                chances = xpnet.ops.log_softmax(model(states))
                taken = xp.take_along_axis(chances, actions[:, None], axis=1)[:, 0]
                return -xp.mean(taken * returns)

            optimizer.apply(xpnet.grad(loss, wrt=weights)(), weights)

        return lambda: [step(*batch) for batch in batches]

    def lengths(self):
        layers, batches = self.layers, [(floats(32, n, 8), floats(32)) for n in range(20, 320)]
        stack = [layers.Conv1D(16, 3, activation="relu"), layers.GlobalMaxPooling1D()]
        model = self.xpnet.Sequential([self.xpnet.Input((None, 8)), *stack, layers.Dense(1)])
        model.compile("adam", "mse")
        return lambda: model.fit(lambda: iter(batches), verbose=0)

    def image_sizes(self):
        layers, stack = self.layers, [self.xpnet.Input((None, None, 3))]
        for filters in (16, 32, 64):
            stack += [layers.Conv2D(filters, 3, padding="same", activation="relu")]
            stack += [layers.MaxPooling2D()]
        model = self.xpnet.Sequential([*stack, layers.GlobalAveragePooling2D(), layers.Dense(10)])
        images = [floats(1, 300 + 7 * n, 500 - 5 * n, 3) for n in range(21)]
        return lambda: [model.predict(image) for image in images]

    def counter(self):
        x, step = floats(64, 64), self.xpnet.jit(lambda x, t: x * (1 - 0.9**t) / (t + 1))
        return lambda: [step(x, t) for t in range(1000)]

    def own_layer(self):
        model, x, settings = self.mlp(20, (64,), "relu", 3), floats(1, 20), {"scale": floats(3)}
        model.add(self.layers.Lambda(lambda y: y * settings["scale"]))
        return lambda: [model.predict(x) for _ in range(10_000)]

    def slices(self):
        xpnet, z = self.xpnet, floats(64, 500, 32)

        def recurrence(z):
            xp, state = xpnet.array_namespace(z), 0.0
            for row in xp.unstack(z, axis=1):
                state = xp.tanh(state + row)
            return xp.sum(state)

        gradient = xpnet.jit(xpnet.grad(recurrence))
        return lambda: gradient(z)


class Torch:
    """The same jobs, in eager PyTorch."""

    def __init__(self):
        import torch

        self.torch, self.nn, self.functional = torch, torch.nn, torch.nn.functional
        torch.optim.Adam([torch.nn.Parameter(torch.zeros(1))])  # The first one imports a lot.

    def mlp(self, inputs, widths, activation, outputs):
        kind, stack = {"relu": self.nn.ReLU, "tanh": self.nn.Tanh}[activation], []
        for before, after in itertools.pairwise([inputs, *widths, outputs]):
            stack += [self.nn.Linear(before, after), kind()]
        return self.nn.Sequential(*stack[:-1])

    def descend(self, optimizer, loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    def search(self):
        torch, entropy = self.torch, self.functional.cross_entropy
        x, y = map(torch.from_numpy, (floats(1200, 20), rng.integers(3, size=1200)))

        def run():
            for widths, activation in SEARCH:
                model = self.mlp(20, widths, activation, 3)
                optimizer = torch.optim.Adam(model.parameters())
                for _ in range(5):
                    for rows in torch.randperm(900).split(32):
                        self.descend(optimizer, entropy(model(x[rows]), y[rows]))
                with torch.no_grad():
                    logits = model(x[900:])
                    entropy(logits, y[900:]), (logits.argmax(1) == y[900:]).float().mean()

        return run

    def rows_train_on_batch(self):
        batches, model = episodes(), self.mlp(8, (64, 64), "tanh", 4)
        optimizer = self.torch.optim.Adam(model.parameters())

        def step(*batch):
            x, y, weights = map(self.torch.from_numpy, batch)
            losses = self.functional.cross_entropy(model(x), y, reduction="none")
            self.descend(optimizer, (losses * weights).mean())

        return lambda: [step(*batch) for batch in batches]

    rows_own_step = rows_train_on_batch

    def lengths(self):
        nn, batches = self.nn, [(floats(32, 8, n), floats(32, 1)) for n in range(20, 320)]
        stack = [nn.Conv1d(8, 16, 3), nn.ReLU(), nn.AdaptiveMaxPool1d(1), nn.Flatten()]
        model = nn.Sequential(*stack, nn.Linear(16, 1))
        optimizer = self.torch.optim.Adam(model.parameters())

        def run():
            for x, y in (map(self.torch.from_numpy, batch) for batch in batches):
                self.descend(optimizer, self.functional.mse_loss(model(x), y))

        return run

    def image_sizes(self):
        nn, stack = self.nn, []
        for before, after in itertools.pairwise((3, 16, 32, 64)):
            stack += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
        model = nn.Sequential(*stack, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))
        images = [floats(1, 3, 300 + 7 * n, 500 - 5 * n) for n in range(21)]
        return self.torch.no_grad()(lambda: [model(self.torch.from_numpy(x)) for x in images])

    def counter(self):
        x = self.torch.from_numpy(floats(64, 64))
        return lambda: [x * (1 - 0.9**t) / (t + 1) for t in range(1000)]

    def own_layer(self):
        model, x, scale = self.mlp(20, (64,), "relu", 3), floats(1, 20), self.torch.rand(3)
        predict = self.torch.no_grad()(lambda: (model(self.torch.from_numpy(x)) * scale).numpy())
        return lambda: [predict() for _ in range(10_000)]

    def slices(self):
        torch, z = self.torch, self.torch.from_numpy(floats(64, 500, 32)).requires_grad_()

        def run():
            state = 0.0
            for row in z.unbind(1):
                state = torch.tanh(state + row)
            return torch.autograd.grad(state.sum(), z)

        return run


SIDES = {"xpnet": Xpnet, "torch": Torch}
JOBS = [
    *("search", "rows_train_on_batch", "rows_own_step", "lengths", "image_sizes"),
    *("counter", "own_layer", "slices"),
]


def measure(side, job):
    """Return the seconds of a first and a second run in this process, and the memory they took."""
    run, seconds = getattr(SIDES[side](), job)(), []
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(2):
        start = time.process_time()
        run()
        seconds.append(time.process_time() - start)
    return [*seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024]


def in_new_process(side, job):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", __spec__.name, job, "--side", side]
        settings = {"XPNET_CACHE": cache, "PYTHONWARNINGS": "ignore:This has been traced"}
        output = subprocess.check_output(command, env=os.environ | settings)
    return json.loads(output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=JOBS, help=", ".join(JOBS))
    parser.add_argument("--side", choices=SIDES, help="time only this side, in this process")
    options = parser.parse_args()
    if options.side:
        print(json.dumps(measure(options.side, options.jobs[0])))
        return
    rows = []
    for job in options.jobs:
        rounds = [[in_new_process(side, job) for side in SIDES] for _ in range(ROUNDS)]
        (first, second, megabytes), (their_first, their_second, _) = np.median(rounds, axis=0)
        times = (f"{first:.3f} s", f"{first / their_first:.2f}x")
        again = (f"{second:.3f} s", f"{second / their_second:.2f}x")
        rows.append([job, *times, *again, f"{megabytes:.0f} MB"])
    header = ["Job", "First run", "Of PyTorch's time", "Second run", "Of PyTorch's", "Memory added"]
    print_table(f"CPU time, median of {ROUNDS}", header, rows)


if __name__ == "__main__":
    main()
