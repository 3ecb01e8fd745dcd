"""The options of training all at once, beside the same steps written out in PyTorch."""

import numpy as np

import xpnet
from nets import blobs
from numerics import require
from xpnet import layers, optimizers, schedules

X, Y = blobs(46)
SIZES, WEIGHTS = X.sum(axis=1), np.linspace(0, 2, 46, dtype="float32")
TRAINABLE = (True, False, True)  # The hidden layer, in one fit after another.


def average(values):
    return np.average(values[::-1], 0, 0.8 ** np.arange(len(values))).astype("float32")


def in_torch(initial):
    torch = require("torch")
    functional = torch.nn.functional
    weights = [torch.tensor(each, requires_grad=True) for each in initial]
    kernel, bias, kind_kernel, kind_bias, size_kernel, size_bias = weights
    optimizer, seen = (
        torch.optim.AdamW(weights, eps=1e-3, weight_decay=0.1),
        {w: [] for w in weights},
    )
    x, y, sizes, rows = map(torch.tensor, (X, Y, SIZES, WEIGHTS))
    for trainable in TRAINABLE:
        kernel.requires_grad = bias.requires_grad = trainable
        # A layer that is frozen goes on holding its averages.
        used = [w if trainable else torch.tensor(average(seen[w])) for w in (kernel, bias)]
        for step in range(6):
            batch = slice(step % 3 * 18, step % 3 * 18 + 18)
            hidden = torch.tanh(x[batch] @ used[0] + used[1])
            kind = functional.cross_entropy(
                hidden @ kind_kernel + kind_bias,
                y[batch],
                torch.tensor([1.0, 1, 3]),
                reduction="none",
            )
            size = functional.huber_loss(
                (hidden @ size_kernel + size_bias)[:, 0], sizes[batch], reduction="none"
            )
            optimizer.zero_grad()
            (((kind + 0.3 * size) * rows[batch]).mean() + 0.01 * (kernel**2).sum()).backward()
            torch.nn.utils.clip_grad_norm_(weights, 2)
            optimizer.param_groups[0]["lr"] = 0.05 * (1 + np.cos(np.pi * step / 6)) / 2
            optimizer.step()
            for weight in weights:
                if weight.requires_grad:
                    seen[weight].append(weight.detach().numpy().copy())
    return list(map(average, seen.values()))


def test_weights_accumulation_averaging_schedules_outputs_and_freezing(backend):
    hidden = layers.Dense(5, "tanh", kernel_regularizer=xpnet.regularizers.L2(0.01))
    kind, size, x = layers.Dense(3), layers.Dense(1), xpnet.Input((4,))
    features = hidden(x)
    model = xpnet.Model(x, {"kind": kind(features), "size": size(features)})
    optimizer = optimizers.AdamW(
        schedules.CosineDecay(0.05),
        0.1,
        epsilon=1e-3,
        global_clipnorm=2,
        gradient_accumulation_steps=3,
        use_ema=True,
        ema_momentum=0.8,
    )
    losses = {"size": "huber", "kind": "crossentropy"}
    model.compile(optimizer, losses, jit=backend.jit, loss_weights={"size": 0.3})
    expected = in_torch([w for layer in (hidden, kind, size) for w in layer.get_weights()])
    for hidden.trainable in TRAINABLE:
        model.fit(
            X,
            {"size": SIZES, "kind": Y},
            epochs=2,
            batch_size=6,
            shuffle=False,
            sample_weight=WEIGHTS,
            class_weight={"kind": {2: 3}},
            verbose=0,
        )
    actual = [w for layer in (hidden, kind, size) for w in layer.get_weights()]
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)
