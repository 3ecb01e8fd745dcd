"""The environment variables that change how kernels are launched."""

import os
from typing import NamedTuple

from xpnet._base.arguments import choose


class Switches(NamedTuple):
    """Whether steps are replayed as `graphs`, and whether a launch may `overlap` the one before.

    Overlapping is off by default because it has not been tried on a GPU, and no emulator can.
    """

    graphs: bool
    overlap: bool

    @classmethod
    def read(cls) -> "Switches":
        return cls(_flag("XPNET_CUDA_GRAPHS", "1"), _flag("XPNET_CUDA_OVERLAP", "0"))


def _flag(name: str, default: str) -> bool:
    return choose(os.environ.get(name) or default, {"0": False, "1": True}, f"value of {name},")
