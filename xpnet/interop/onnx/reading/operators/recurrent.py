"""RNN, GRU and LSTM.

xpnet's cells own their weights, and have no peepholes, clipping or third activation. Here the
weights are tensors, which other operators may have computed.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from xpnet import ops
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.interop.onnx.reading.operators.elementwise import FUNCTIONS
from xpnet.interop.onnx.reading.tensors import Tensor, Unsupported, xp

_Function: TypeAlias = Callable[[Array], Array]
_Step: TypeAlias = Callable[[Array, list[Array]], list[Array]]
"""Takes one position's `x @ W.T + Wb` and the states, and gives the next states."""

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_OWN = {
    "Affine": lambda x, alpha, beta: alpha * x + beta,
    "ScaledTanh": lambda x, alpha, beta: alpha * xp.tanh(beta * x),
}
# Each activation, with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), ()),
    **dict.fromkeys(("Elu", "ThresholdedRelu"), (1.0,)),
    "LeakyRelu": (0.01,),
    "HardSigmoid": (0.2, 0.5),
    "Affine": (1.0, 0.0),
    "ScaledTanh": (1.0, 1.0),
}


def _functions(names: Sequence[str], *given: Sequence[float]) -> Iterator[_Function]:
    """Yield the activations, which use up the `given` alphas and betas in order."""
    known, supplies = {name.lower(): name for name in _ACTIVATIONS}, list(map(iter, given))
    for spelling in names:
        if not (name := known.get(spelling.lower())):
            raise Unsupported(f"the activation {spelling!r} is not supported")
        settings = zip(("alpha", "beta"), map(next, supplies, _ACTIVATIONS[name]), strict=False)
        yield functools.partial((FUNCTIONS | _OWN)[name], **dict(settings))


def _layer(
    cell: Callable[..., _Step],
    gates: int,
    usual: Sequence[str],
    inputs: Sequence[Any],
    *,
    direction: str = "forward",
    layout: int = 0,
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
) -> list[Tensor]:
    """Run a cell in each direction. `inputs` are X, W, R, B, sequence_lens and the first states."""
    if direction not in _BACKWARDS:
        raise Unsupported(f"direction={direction!r} is not supported")
    x, w, r, b, lengths, *firsts = (each and each.value for each in inputs)
    count, units = len(_BACKWARDS[direction]), hidden_size or r.shape[-1]
    if x.ndim != 3 or not x.size:
        raise ShapeError(f"its input needs three axes and at least one step, not shape {x.shape}.")
    x, *firsts = (y if y is None or not layout else xp.moveaxis(y, 1, 0) for y in (x, *firsts))
    (steps, rows, features), width = x.shape, gates * units
    for name, array, shape in (
        ("W", w, (count, width, features)),
        ("R", r, (count, width, units)),
        ("B", b, (count, 2 * width)),
        ("sequence_lens", lengths, (rows,)),
        *(("initial state", first, (count, rows, units)) for first in firsts),
    ):
        if array is not None and array.shape != shape:
            raise ShapeError(f"its {name} has shape {array.shape}, and needs {shape}.")
    names = activations or [*usual] * count
    if len(names) not in (len(usual) * count, len(usual) * 2):
        raise ShapeError(f"it needs {len(usual) * count} activations, not {names}.")
    functions = _functions(names, activation_alpha, activation_beta)
    bound = (lambda z: z) if clip is None else (lambda z: xp.clip(z, -clip, clip))
    live = None
    if lengths is not None:
        live = (xp.arange(steps, dtype=lengths.dtype)[:, None] < lengths)[..., None]
        x = xp.where(live, x, 0)  # Padding may be NaN.
    zeros, results = xp.zeros((rows, units), dtype=x.dtype), []
    for side, reverse in enumerate(_BACKWARDS[direction]):
        of_x, of_h = ops.split(xp.zeros(2 * width, dtype=x.dtype) if b is None else b[side], 2)
        step = cell(side, r[side].mT, of_h, bound, *(next(functions) for _ in usual))
        start = [zeros if first is None else first[side] for first in firsts]
        results.append(_along(step, x, w[side].mT, of_x, start, live, reverse))
    ys, *states = zip(*results, strict=True)
    y = Tensor(xp.stack(ys, axis=2), (1, 0, 2, 3) if layout else (0, 2, 1, 3))
    return [y, *(Tensor(xp.stack(each), (1, 0, 2) if layout else (0, 1, 2)) for each in states)]


def _along(
    step: _Step, x: Array, kernel: Array, bias: Array, start: list[Array], live: Any, reverse: bool
) -> list[Array]:
    """Return all outputs and the last states. Beyond a row's length, its states stay."""

    def one(old: list[Array], given: tuple[Array, Any]) -> tuple[list[Array], Array]:
        new = step(given[0] @ kernel + bias, old)
        if live is not None:
            new = [xp.where(given[1], *pair) for pair in zip(new, old, strict=True)]
        return new, new[0]

    states, ys = ops.scan(one, start, (x, live), reverse=reverse)
    if live is None:
        return [ys, *states]
    return [xp.where(live, ys, 0), *(xp.where(live[0], state, 0) for state in states)]


def _rnn(
    x: Tensor, w: Tensor, r: Tensor, b: Any = None, lengths: Any = None, h: Any = None,
    **settings: Any,
) -> list[Tensor]:  # fmt: skip
    def cell(side: int, kernel: Array, bias: Array, bound: _Function, f: _Function) -> _Step:
        return lambda z, states: [f(bound(z + bias + states[0] @ kernel))]

    return _layer(cell, 1, ["Tanh"], [x, w, r, b, lengths, h], **settings)


def _gru(
    x: Tensor, w: Tensor, r: Tensor, b: Any = None, lengths: Any = None, h: Any = None,
    *, linear_before_reset: int = 0, **settings: Any,
) -> list[Tensor]:  # fmt: skip
    def cell(side: int, kernel: Array, bias: Array, bound: _Function, *named: _Function) -> _Step:
        (f, g), cut = named, 2 * kernel.shape[0]

        def step(z: Array, states: list[Array]) -> list[Array]:
            (h,) = states
            past = h @ kernel + bias if linear_before_reset else h @ kernel[:, :cut] + bias[:cut]
            gates = ops.split(z[:, :cut] + past[:, :cut], 2, axis=1)
            update, reset = (f(bound(each)) for each in gates)
            if linear_before_reset:
                recalled = reset * past[:, cut:]
            else:
                recalled = (reset * h) @ kernel[:, cut:] + bias[cut:]
            return [update * h + (1 - update) * g(bound(z[:, cut:] + recalled))]

        return step

    return _layer(cell, 3, ["Sigmoid", "Tanh"], [x, w, r, b, lengths, h], **settings)


def _lstm(
    x: Tensor, w: Tensor, r: Tensor, b: Any = None, lengths: Any = None, h: Any = None,
    c: Any = None, peepholes: Tensor | None = None, *, input_forget: int = 0, **settings: Any,
) -> list[Tensor]:  # fmt: skip
    def cell(side: int, kernel: Array, bias: Array, bound: _Function, *named: _Function) -> _Step:
        f, g, squash = named
        if peepholes and peepholes.shape != (shape := (r.shape[0], 3 * kernel.shape[0])):
            raise ShapeError(f"its P has shape {peepholes.shape}, and needs {shape}.")
        holes = ops.split(peepholes.value[side], 3) if peepholes else []

        def step(z: Array, states: list[Array]) -> list[Array]:
            h, c = states
            # Input, output, forget and candidate.
            parts = ops.split(z + bias + h @ kernel, 4, axis=1)

            def gate(n: int, c: Array) -> Array:
                return f(bound(parts[n] + holes[n] * c if holes else parts[n]))

            write = gate(0, c)
            c = (1 - write if input_forget else gate(2, c)) * c + write * g(bound(parts[3]))
            return [gate(1, c) * squash(c), c]

        return step

    return _layer(cell, 4, ["Sigmoid", "Tanh", "Tanh"], [x, w, r, b, lengths, h, c], **settings)


OPERATORS: dict[str, Callable[..., Any]] = {"RNN": _rnn, "GRU": _gru, "LSTM": _lstm}
SHARED = frozenset(_layer.__kwdefaults__ or ())
"""The attributes that all three take."""
