"""The one setting that `xpnet.backend` can change."""

from xpnet._base.arguments import positive
from xpnet.graph.recording import Watched


class _Settings(Watched):
    def __init__(self) -> None:
        self.epsilon = 1e-7


_settings = _Settings()


def epsilon() -> float:
    """Return the small number that keeps divisions and logarithms finite: 1e-7 at first."""
    return _settings.epsilon


def set_epsilon(value: float) -> None:
    """Change what `epsilon()` returns, also for code that has been compiled.

    Args:
        value: A positive number.
    """
    _settings.epsilon = positive(value, "epsilon")
