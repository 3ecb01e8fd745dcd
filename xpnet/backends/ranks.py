"""The processes that train one model together, and the case of a single one."""

import contextlib
from collections.abc import Iterator
from typing import TypeVar

Value = TypeVar("Value")


class Ranks:
    """One process alone. With several, each must call the same methods in the same order.

    `doing` completes "rank 1 is ...", for the error that follows if they do not.
    """

    rank, size = 0, 1

    def gather(self, value: Value, doing: str) -> list[Value]:
        """Return each rank's value."""
        return [value]

    def any(self, flag: bool, doing: str) -> bool:
        """Tell whether some rank's flag is set."""
        return any(self.gather(flag, doing))

    def broadcast(self, value: Value, doing: str) -> Value:
        """Return rank 0's value."""
        return value

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Turn an exception on one rank into one on every rank, or else end the job."""
        yield


ALONE = Ranks()
