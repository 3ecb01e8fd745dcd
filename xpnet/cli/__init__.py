"""The command line: arguments in, the public API called, results out."""

import os
import sys
import warnings
from collections.abc import Sequence

from xpnet.cli import terminal
from xpnet.cli.commands import app
from xpnet.errors import XpnetError

__all__ = ["main"]

USER_ERRORS = (XpnetError, ValueError, OSError, ModuleNotFoundError, MemoryError)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: with 0, with 2 after a mistake, or with 130 after Ctrl-C.

    Args:
        arguments: The words after `xpnet`. By default, those of the command line.
    """
    terminal.prepare()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: terminal.print_note(str(message))
        try:
            app(arguments, prog_name="xpnet")
        except USER_ERRORS as error:
            if os.environ.get("XPNET_TRACEBACK"):
                raise
            if terminal.is_closed_pipe(error):
                sys.exit(1)
            terminal.print_error(error)
            sys.exit(2)
