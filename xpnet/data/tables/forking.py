"""Using Polars in a forked process.

A fork copies Polars's thread pool without its threads, and work handed to it then waits for ever.
The pool cannot be restarted. So a process that may have inherited one hands that work to a helper:
a fresh Python process, which it keeps for its later calls.
"""

import contextlib
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC.
_HELPER = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve()"


def with_polars(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function of xpnet's that uses Polars, in a process where Polars works."""
    if not _inherited:
        return function(*arguments)
    idle = _idle.setdefault(os.getpid(), [])
    try:
        helper = idle.pop()
    except IndexError:
        helper = _Helper()
    outcome: T | Exception = helper.call(function, arguments)
    idle.append(helper)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


class _Helper:
    """A process that runs `serve`, and ends with this one."""

    def __init__(self) -> None:
        import socket
        import subprocess
        from multiprocessing.util import Finalize  # Unlike atexit, it runs in workers too.

        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [sys.executable, "-P", "-c", _HELPER, str(theirs.fileno()), *sys.path]
            # In a session of its own, it leaves Ctrl-C to this process.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            self._channel = ours.makefile("rwb")
        self._end = Finalize(None, self._kill, exitpriority=0)

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Return the function's result or its exception. Any other outcome ends the helper."""
        try:
            pickle.dump((function, arguments), self._channel, pickle.HIGHEST_PROTOCOL)
            self._channel.flush()
            return pickle.load(self._channel)
        except BaseException as error:
            self._end()
            if isinstance(error, EOFError | ConnectionError | pickle.UnpicklingError):
                raise ChildProcessError(
                    "The process that reads tables for this forked one has ended, perhaps for "
                    "lack of memory. Try again, or read the table before forking."
                ) from error
            raise

    def _kill(self) -> None:
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            self._channel.close()


def serve() -> None:
    """Answer calls until the process that makes them has gone."""
    import socket

    connection = socket.socket(fileno=int(sys.argv[1]))
    with contextlib.suppress(EOFError, ConnectionError), connection.makefile("rwb") as channel:
        while True:
            pickle.dump(_outcome(*pickle.load(channel)), channel, pickle.HIGHEST_PROTOCOL)
            channel.flush()


def _outcome(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        return error


def _was_forked() -> bool:
    """Tell whether a fork made this process, perhaps before xpnet was imported."""
    workers = sys.modules.get("multiprocessing")
    if workers and workers.parent_process() and workers.get_start_method() != "spawn":
        return True
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _after_fork() -> None:
    global _inherited
    _inherited = "polars" in sys.modules


_idle: dict[int, list[_Helper]] = {}  # By process, so that a fork does not share its parent's.
_inherited = "polars" in sys.modules and _was_forked()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
