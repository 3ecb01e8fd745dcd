"""Several ranks, through mpi4py, and what keeps any of them from waiting for ever.

Ranks *meet* to exchange Python values, and do so before every run of steps. Each says what it is
doing, so one that has failed, ended or gone another way is noticed at the others' next meeting.
"""

import atexit
import contextlib
import os
import sys
import time
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from xpnet._base import cores, job
from xpnet._base.extras import need
from xpnet.backends.base import Array, Backend, to_numpy
from xpnet.backends.gpu import CupyBackend
from xpnet.distributed.nccl import Nccl
from xpnet.distributed.watchdog import watching
from xpnet.errors import RankError
from xpnet.training.strategy import Value

_FAILING, _EXITING = "failing", "exiting"
_PATIENCE = 5.0  # Seconds that a failed rank waits for the others to hear of it.
_SPIN, _LONGEST_NAP = 0.001, 0.02


def connect() -> "MpiRanks | None":
    """Start MPI, and return the job's ranks if there are several. Every rank must call it."""
    with watching():
        mpi, launched = need("mpi4py.MPI", "mpi"), job.place().size
    if (size := mpi.COMM_WORLD.size) < launched:
        raise RankError(
            f"The launcher started {launched} ranks, but MPI connects only {size}. Use the mpiexec "
            f"that belongs to mpi4py's library ({mpi.get_vendor()[0]}), or give srun the --mpi "
            "option that suits it, such as --mpi=pmi2."
        )
    return MpiRanks(mpi) if size > 1 else None


class MpiRanks:
    """The ranks of COMM_WORLD, on communicators that the user's own messages cannot disturb."""

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._process = mpi, os.getpid()
        self._sums, self._meetings = mpi.COMM_WORLD.Dup(), mpi.COMM_WORLD.Dup()
        self._large = need("mpi4py.util.pkl5", "mpi").Intracomm(self._meetings)  # Past 2 GB.
        self.rank, self.size = self._sums.rank, self._sums.size
        self._gpus: dict[int, Nccl] = {}
        self._meeting = False
        self._known: tuple[BaseException, bool] | None = None  # To all; whether to print it here.
        self._hooks = sys.excepthook, sys.unraisablehook
        sys.excepthook, sys.unraisablehook = self._uncaught, self._unraisable
        atexit.register(self._leave)
        self._share_cores()

    def gather(self, value: Value, doing: str) -> list[Value]:
        """Return each rank's value. `doing` completes "rank 1 is ...", and must agree."""
        answers = self._meet(doing, value)
        if all(theirs == doing for theirs, _ in answers):
            return [value for _, value in answers]
        failed = [rank for rank, (theirs, _) in enumerate(answers) if theirs == _FAILING]
        if failed:
            error = RankError(f"Rank {failed[0]} failed with {answers[failed[0]][1]}")
        else:
            other = next(rank for rank, answer in enumerate(answers) if answer[0] != answers[0][0])
            error = RankError(
                f"Rank 0 is {answers[0][0]}, while rank {other} is {answers[other][0]}. Every rank "
                "must make the same calls of fit(distributed=True), on the same data."
            )
        first = next(
            r for r, (theirs, _) in enumerate(answers) if theirs not in (_EXITING, _FAILING)
        )
        told = failed and not answers[failed[0]][1].startswith("SystemExit")  # That prints nothing.
        self._known = error, not told and self.rank == first
        raise error

    def broadcast(self, value: Value, doing: str) -> Value:
        """Return rank 0's value."""
        self.gather(None, doing)
        self._meeting = True
        found: Value = self._large.bcast(value)
        self._meeting = False
        return found if self.rank else value

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Turn an exception on one rank into one on every rank, or else end the job."""
        try:
            yield
        except BaseException as error:
            if not (self._known and self._known[0] is error):
                self._announce(error)
            raise

    def gpus(self, backend: Backend) -> Nccl:
        """Return the link between the ranks' GPUs. Every rank must make the first call."""
        if backend.device.id not in self._gpus:
            self._gpus[backend.device.id] = Nccl(self, backend)
        return self._gpus[backend.device.id]

    def all_reduce(self, backend: Backend, x: Array) -> Array:
        """Return the sum of each rank's array."""
        if isinstance(backend, CupyBackend):
            return self.gpus(backend).all_reduce(x)
        source = np.asarray(to_numpy(x), order="C")
        self.all_reduce_into(source, total := np.empty_like(source))
        return backend.asarray(total)

    def all_reduce_into(self, source: Any, total: Any) -> None:
        """Do so for contiguous NumPy arrays."""
        self._sums.Allreduce(source, total)

    def abort(self, error: BaseException) -> NoReturn:
        """Print the cause, and end every rank."""
        try:
            text = "".join(traceback.format_exception(error))
            print(f"Rank {self.rank} ends the job:\n{text}", end="", file=sys.stderr, flush=True)
            sys.stdout.flush()
            time.sleep(0.1)  # The launcher drops the output that it has yet to pass on.
        finally:
            self._mpi.COMM_WORLD.Abort(1)
            os._exit(1)  # Some libraries return, and leave the killing to the launcher.

    def _meet(
        self, doing: str, value: Any, failure: BaseException | None = None
    ) -> list[tuple[str, Any]]:
        self._meeting = True
        arrival, start = self._meetings.Ibarrier(), time.monotonic()
        while not arrival.Test():  # A blocking call would take a core, and ignore signals.
            if (waited := time.monotonic() - start) > _PATIENCE and failure is not None:
                self.abort(failure)
            if waited > _SPIN:
                time.sleep(min(waited / 16, _LONGEST_NAP))
        answers: list[tuple[str, Any]] = self._meetings.allgather((doing, value))
        self._meeting, job.role.last_barrier = False, time.time()
        return answers

    def _announce(self, error: BaseException) -> None:
        if self._meeting:  # It was interrupted, and cannot be taken back.
            self.abort(error)
        try:
            answers = self._meet(_FAILING, f"{type(error).__name__}: {error}", error)
        except BaseException:
            self.abort(error)
        self._known = error, answers.index(answers[self.rank]) == self.rank
        if len(set(map(repr, answers))) > 1:
            error.add_note(f"This happened on rank {self.rank} of {self.size}.")

    def _uncaught(self, kind: Any, error: BaseException, trace: Any) -> None:
        known, mine = self._known or (None, True)
        if known is not error and os.getpid() == self._process and not self._mpi.Is_finalized():
            self.abort(error)
        if mine or known is not error:
            self._hooks[0](kind, error, trace)

    def _unraisable(self, event: Any) -> None:
        # A signal's handler may raise as compiled code enters Python, before any `try` begins.
        if "ctypes callback" in (event.err_msg or ""):
            self.abort(event.exc_value)
        self._hooks[1](event)

    def _leave(self) -> None:
        """Answer every meeting until all ranks are exiting."""
        if os.getpid() != self._process or self._mpi.Is_finalized():
            return
        if self._meeting:
            self.abort(RankError("It exits in the middle of an exchange with the others."))
        while any(doing != _EXITING for doing, _ in self._meet(_EXITING, None)):
            pass

    def _share_cores(self) -> None:
        """Divide each core among the ranks that may run on it."""
        machine = self._meetings.Split_type(self._mpi.COMM_TYPE_SHARED)
        mine = cores.usable_cores()
        allowed = machine.allgather(mine)
        share = sum(1 / sum(core in theirs for theirs in allowed) for core in mine)
        job.role.cores = max(1, min(int(share + 1e-6), cores.core_quota() // machine.size))
        machine.Free()
        for pool in need("threadpoolctl", "mpi").ThreadpoolController().lib_controllers:
            pool.set_num_threads(min(pool.num_threads, job.role.cores))
