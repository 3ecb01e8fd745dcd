"""What to tell a user who asks the tracing namespace for something that it lacks."""

from types import SimpleNamespace
from typing import NoReturn

_STANDARD_NAMES = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **dict.fromkeys(("norm", "linalg.norm"), "linalg.vector_norm"),
    **dict.fromkeys(("concatenate", "hstack", "vstack"), "concat"),
    **dict.fromkeys(("transpose", "swapaxes"), "permute_dims"),
    **dict.fromkeys(("dot", "einsum"), "matmul or xp.tensordot"),
    **{name: f"linalg.{name}" for name in ("outer", "cross", "diagonal", "trace")},
    "absolute": "abs",
    "array": "asarray",
    "cumprod": "cumulative_prod",
    "cumsum": "cumulative_sum",
    "mod": "remainder",
    "power": "pow",
    "ravel": "reshape",
}


def refuse(name: str) -> NoReturn:
    """Raise the error for `xp.<name>`."""
    if name in _STANDARD_NAMES:
        advice = f"Write xp.{_STANDARD_NAMES[name]}, from the Array API standard."
    elif name == "nonzero" or name.startswith("unique"):
        advice = "Its shape would depend on values. Mask with xp.where(condition, x, 0) instead."
    elif name == "random":
        advice = "Draw from xpnet.random instead."
    else:
        advice = (
            "That code may use xpnet.ops and the Array API standard, apart from complex numbers, "
            "Fourier transforms and matrix factorisations."
        )
    raise AttributeError(
        f"xp.{name} is not available in code that is trained or compiled. {advice}"
    )


class Linalg(SimpleNamespace):
    """`xp.linalg`, which explains what it lacks."""

    def __getattr__(self, name: str) -> NoReturn:
        refuse(f"linalg.{name}")
