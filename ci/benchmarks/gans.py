"""Time a GAN's training step, written as a `train_step`, beside PyTorch and JAX.

A step draws noise, updates the discriminator on real and fake images, and then updates the
generator through the new discriminator. Every library runs the generator forwards once.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from . import peak
from . import workloads as spec
from .engines import AVX2, KEEP_MEMORY
from .report import print_table
from .workloads import RELU, TANH, Activation, BatchNorm, Conv, Dense, Flatten, Transposed

LEAKY, RATE, GOAL = Activation("leaky_relu"), 2e-4, 2


class Gan(NamedTuple):
    """The generator's `head` gives flat rows, which its `tail` takes in the shape `seed`."""

    noise: int
    head: tuple
    seed: tuple
    tail: tuple
    judge: tuple
    batch_size: int
    steps: int

    def parts(self):
        """Describe the three runs of layers as workloads, for their initial weights."""
        image = spec.shape_after(self.tail, self.seed)
        runs = ((self.noise,), self.head), (self.seed, self.tail), (image, self.judge)
        return [spec.Workload(*run, self.batch_size, "adam", 0, 0, RATE) for run in runs]

    def matrix_flops(self):
        """Count a step's arithmetic. The judge sees real and fake rows, then the fakes again."""
        head, tail, judge = self.parts()
        back_to_seed, back_to_image = (
            spec.matrix_flops(replace(part, layers=part.layers[:1])) / 2 for part in (tail, judge)
        )
        head, tail, judge = map(spec.matrix_flops, (head, tail, judge))
        return head + tail + back_to_seed + 2 * judge + (judge + back_to_image) * 2 / 3


def _dense(*widths):
    return tuple(layer for width in widths for layer in (Dense(width), LEAKY))


def _strided(size, *filters):
    return tuple(layer for count in filters for layer in (Conv(count, size, "same", 2), LEAKY))


# fmt: off
GANS = {
    "small_mlp": Gan(
        32, _dense(128), (128,), (Dense(784), TANH), (*_dense(128), Dense(1)), 32, 600,
    ),
    "mlp": Gan(
        100, _dense(256, 512), (512,), (Dense(784), TANH), (*_dense(512, 256), Dense(1)), 64, 200,
    ),
    "dcgan": Gan(
        64, (Dense(7 * 7 * 64), RELU), (7, 7, 64),
        (Transposed(32, 4), BatchNorm(), RELU, Transposed(1, 4), TANH),
        (*_strided(4, 32, 64), Flatten(), Dense(1)), 64, 40,
    ),
    "wide_dcgan": Gan(
        128, (Dense(7 * 7 * 128), LEAKY), (7, 7, 128),
        (Transposed(128, 4), LEAKY, Transposed(128, 4), LEAKY, Conv(1, 7, "same"), TANH),
        (*_strided(4, 64, 128), Flatten(), Dense(1)), 32, 8,
    ),
}
# fmt: on


def with_xpnet(gan, x, noise=None):
    """Return a function that trains for an epoch. Given `noise`, nothing is left to chance."""
    import xpnet
    from xpnet import ops

    from . import with_xpnet as ours

    class Pair(xpnet.Model):
        def __init__(self, generator, discriminator):
            super().__init__()
            self.generator, self.discriminator = generator, discriminator
            self.adams = [xpnet.optimizers.Adam(RATE) for _ in range(2)]

        def descend(self, optimizer, loss, weights):
            value, gradients = xpnet.value_and_grad(loss, wrt=weights)()
            optimizer.apply(gradients, weights)
            return value

        def train_step(self, real):
            rows, judge = real.shape[0], self.discriminator
            z = xpnet.random.normal((rows, gan.noise)) if noise is None else noise
            fake = self.generator(z, training=True)
            signs = ops.concatenate([-ops.ones((rows, 1)), ops.ones((rows, 1))])

            def telling():
                return ops.mean(ops.softplus(signs * judge(ops.concatenate([real, fake]))))

            def fooling():
                return ops.mean(ops.softplus(-judge(self.generator(z, training=True))))

            return {
                "d_loss": self.descend(self.adams[0], telling, judge.trainable_weights),
                "g_loss": self.descend(self.adams[1], fooling, self.generator.trainable_weights),
            }

    head, tail, judge = parts = [ours.build(part, "numpy") for part in gan.parts()]
    for model, part in zip(parts, gan.parts(), strict=True):
        ours.set_initial_weights(model, part)
    model = Pair(xpnet.Sequential([head, xpnet.layers.Reshape(gan.seed), tail]), judge)
    model.compile(jit=True)
    fit = partial(model.fit, x, batch_size=gan.batch_size, shuffle=noise is None, verbose=0)
    return lambda: fit().history["g_loss"][0]


def with_torch(gan, x, noise=None, compiled=False):
    import torch
    from torch.nn.functional import softplus

    from .with_torch import Network, channels_first

    torch.set_flush_denormal(noise is None)
    head, tail, judge = map(Network, gan.parts())
    groups = [
        [w for part in parts for w in part.optimizer.param_groups[0]["params"]]
        for parts in ([judge], [head, tail])
    ]
    adams = [torch.optim.Adam(ws, RATE, eps=spec.ADAM_EPSILON, fused=True) for ws in groups]
    x, rows = torch.from_numpy(x), gan.batch_size
    signs = torch.cat([-torch.ones(rows, 1), torch.ones(rows, 1)])

    def generate(z):
        return tail.logits(channels_first(head.logits(z).view(-1, *gan.seed)))

    def telling(real, fake):
        return softplus(signs * judge.logits(torch.cat([channels_first(real), fake]))).mean()

    def fooling(fake):
        return softplus(-judge.logits(fake)).mean()

    if compiled:
        generate, telling, fooling = (
            torch.compile(each, fullgraph=True, dynamic=False)
            for each in (generate, telling, fooling)
        )

    def descend(number, loss):
        adams[number].zero_grad(set_to_none=True)
        loss.backward()
        adams[number].step()
        return loss.detach()

    def judge_learns(flag):
        for weight in groups[0]:
            weight.requires_grad_(flag)

    def epoch():
        order, total = torch.randperm(len(x)) if noise is None else torch.arange(len(x)), 0
        for batch in order.view(-1, rows).unbind():
            fake = generate(torch.randn(rows, gan.noise) if noise is None else torch.tensor(noise))
            descend(0, telling(x.index_select(0, batch), fake.detach()))
            judge_learns(False)  # That spares its weights' gradients.
            total += descend(1, fooling(fake))
            judge_learns(True)
        return float(total) * rows / len(x)

    return epoch


def with_jax(gan, x, noise=None, scan=False):
    import jax
    import jax.numpy as jnp

    from .with_jax import _direction, _run

    head, tail, judge = ([w[:2] for _, w in spec.initial_weights(part)] for part in gan.parts())
    rows, key = gan.batch_size, jax.random.key(0)
    signs = np.repeat(np.float32([[-1], [1]]), rows, axis=0)

    def run(layers, weights, x):
        return _run(layers, x, list(weights), [], key)

    def generate(z, weights):
        return run(gan.tail, weights[1], run(gan.head, weights[0], z).reshape(-1, *gan.seed))

    def descend(state, gradients, steps):
        (weights, tree), direction = jax.tree.flatten(state[0]), partial(_direction, "adam", steps)
        moves, moments = zip(
            *map(direction, weights, jax.tree.leaves(gradients), state[1]), strict=True
        )
        weights = [w - RATE * move for w, move in zip(weights, moves, strict=True)]
        return tree.unflatten(weights), list(moments)

    def step(x, state, batch):
        (made, judged, steps), real = state, x.at[batch].get(mode="promise_in_bounds")
        steps, draw = steps + 1, jax.random.fold_in(key, steps.astype(jnp.int32))
        z = jax.random.normal(draw, (rows, gan.noise)) if noise is None else noise
        fake, back = jax.vjp(partial(generate, z), made[0])
        both = jnp.concatenate([real, fake])
        telling = jax.grad(lambda w: jax.nn.softplus(signs * run(gan.judge, w, both)).mean())
        judged = descend(judged, telling(judged[0]), steps)
        fooling = jax.value_and_grad(
            lambda f: jax.nn.softplus(-run(gan.judge, judged[0], f)).mean()
        )
        loss, slope = fooling(fake)
        return (descend(made, back(slope)[0], steps), judged, steps), loss

    def fresh(weights):
        return weights, [(0 * w, 0 * w) for w in jax.tree.leaves(weights)]

    state = jax.tree.map(jnp.array, (fresh([head, tail]), fresh(judge), np.float32(0)))
    whole = jax.jit(lambda x, *rest: jax.lax.scan(partial(step, x), *rest), donate_argnums=1)
    one, data, rng = jax.jit(step, donate_argnums=1), jnp.asarray(x), np.random.default_rng(0)

    def epoch():
        nonlocal state
        order = rng.permutation(len(x)) if noise is None else np.arange(len(x))
        batches, losses = order.astype(np.int32).reshape(-1, rows), []
        if scan:
            state, losses = whole(data, state, batches)
        for batch in () if scan else batches:
            state, loss = one(data, state, batch)
            losses.append(loss)
        jax.block_until_ready(state)
        return float(np.mean(losses))

    return epoch


ENGINES = {
    "xpnet": with_xpnet,
    "torch": with_torch,
    "torch-compile": partial(with_torch, compiled=True),
    "jax": with_jax,
    "jax-scan": partial(with_jax, scan=True),
}


def images(gan, steps):
    return 2 * spec.make_data(gan.parts()[2], steps * gan.batch_size)[0] - 1


def measure(name, engine, seconds):
    """Return the seconds for the first epoch, and the best milliseconds for a later step."""
    gan, start = GANS[name], time.perf_counter()
    epoch, times = ENGINES[engine](gan, images(gan, gan.steps)), []
    while len(times) < 3 or sum(times[1:]) < seconds:
        assert np.isfinite(epoch())
        times.append(time.perf_counter() - start)
        start += times[-1]
    return times[0], 1000 * min(times[1:]) / gan.steps


def main():
    parser = argparse.ArgumentParser("python -m ci.benchmarks.gans", description=__doc__)
    parser.add_argument("--gans", nargs="+", choices=GANS, default=list(GANS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--seconds", type=float, default=2, help="time spent timing each case")
    parser.add_argument("--rounds", type=int, default=3, help="for xpnet and its fastest rival")
    parser.add_argument("--avx2", action="store_true", help="restrict every library to AVX2")
    parser.add_argument("--case", nargs=2, help=argparse.SUPPRESS)
    options, rows, ratios = parser.parse_args(), [], []
    if options.case:
        return print(json.dumps(measure(*options.case, options.seconds)))

    def timed(name, engine):
        environment = os.environ | KEEP_MEMORY | (AVX2 if options.avx2 else {})
        environment.pop("OPENBLAS_CORETYPE", None)
        arguments = ["--case", name, engine, "--seconds", str(options.seconds)]
        command = [sys.executable, "-m", __spec__.name, *arguments]
        return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])

    flops = peak.cpu_flops()
    for name in options.gans:
        # On the CPU, XLA's convolutions are many times slower inside a loop.
        engines = [e for e in options.engines if e != "jax-scan" or len(GANS[name].seed) == 1]
        found = {engine: timed(name, engine) for engine in engines}
        ms = {engine: step for engine, (_, step) in found.items()}
        rival = min(ms.keys() - {"xpnet"}, key=ms.get, default="xpnet")
        for engine in ("xpnet", rival) * (options.rounds - 1):
            ms[engine] = min(ms[engine], timed(name, engine)[1])
        ratios.append(min(ms[e] for e in ms.keys() - {"xpnet"} or ms) / ms["xpnet"])
        cells = (f"{ms[e]:.3g} ({found[e][0]:.1f} s)" if e in ms else "-" for e in options.engines)
        limit = 1000 * GANS[name].matrix_flops() / flops
        rows.append([name, *cells, f"{ratios[-1]:.2f}x", f"{limit:.2g}"])
    title = "Milliseconds per step (and the first epoch, with imports and compiling)"
    print_table(title, ["GAN", *options.engines, "speed-up", "limit"], rows)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x; the goal is {GOAL}x.")


if __name__ == "__main__":
    main()
