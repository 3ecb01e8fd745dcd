"""Times that have an offset from UTC. A table holds them as the local clock showed them."""

import contextlib
import zoneinfo
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xpnet.errors import DataError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = 86_400
_REACH = (-719_000 * _DAY, 2_932_000 * _DAY)  # The seconds that `datetime` can hold.
_PROBES = 200


class Zoned(NamedTuple):
    """A column of local times, and how far ahead of UTC each is. That is NaT where it is unsaid."""

    clocks: NDArray[np.datetime64]
    offsets: NDArray[np.timedelta64]
    zone: str | None = None
    """The name that the source gives the zone of all rows."""
    from_python: bool = False
    """Whether the zone was a Python object with changing offsets, as pandas has."""

    def take(self, rows: Any) -> Self:
        return self._replace(clocks=self.clocks[rows], offsets=self.offsets[rows])

    def datetimes(self) -> list[datetime | None]:
        clocks = self.clocks.astype("M8[us]").tolist()
        return [
            clock if offset is None or clock is None else clock.replace(tzinfo=timezone(offset))
            for clock, offset in zip(clocks, self.offsets.tolist(), strict=True)
        ]


Times: TypeAlias = Zoned | NDArray[np.datetime64]


def from_datetimes(moments: Sequence[datetime | None]) -> Times:
    """Return a column of Python's datetimes, of which any may have a zone."""
    clocks = np.array([each and each.replace(tzinfo=None) for each in moments], "M8[ms]")
    zones = {id(each.tzinfo): each.tzinfo for each in moments if each and each.tzinfo}.values()
    if not zones:
        return clocks
    offsets = np.array([each and each.utcoffset() for each in moments], "m8[s]")
    names = set(map(name_of, zones))
    changing = all(zone.utcoffset(None) is None for zone in zones)
    return Zoned(clocks, offsets, names.pop() if len(names) == 1 else None, changing)


def from_instants(instants: NDArray[np.datetime64], zone: str | tzinfo) -> Zoned:
    """Return a column that a data frame keeps in UTC, with one zone for all of it."""
    rules = zone_named(zone) if isinstance(zone, str) else zone
    offsets = offsets_at(rules, instants)
    changing = zone is rules and rules.utcoffset(None) is None
    return Zoned(instants.astype("M8[ms]") + offsets, offsets, name_of(rules), changing)


def name_of(zone: tzinfo) -> str | None:
    """Return a name such as "Europe/Berlin", for a zone of zoneinfo's or pytz's."""
    return getattr(zone, "key", None) or getattr(zone, "zone", None)


def zone_named(name: str) -> tzinfo:
    """Return the zone with a name such as "Europe/Berlin", "UTC" or "+05:30"."""
    if name == "UTC":
        return UTC
    try:
        if name.startswith(("+", "-")):
            return datetime.fromisoformat(f"2000-01-01T00:00{name}").tzinfo or UTC
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise DataError(
            f"This computer does not know the time zone {name!r}. Run: pip install tzdata"
        ) from None


def offsets_at(zone: tzinfo, instants: NDArray[np.datetime64]) -> NDArray[np.timedelta64]:
    """Return a zone's offsets. Only on a day when it changes is each time looked up."""
    seconds = instants.astype("M8[s]").astype(np.int64).clip(*_REACH)
    days, codes = np.unique(seconds // _DAY, return_inverse=True)
    starts, ends = (
        np.array([_offset(zone, day * _DAY + second) for day in days.tolist()], np.int64)
        for second in (0, _DAY - 1)
    )
    offsets, changing = starts[codes], (starts != ends)[codes]
    offsets[changing] = [_offset(zone, second) for second in seconds[changing].tolist()]
    return np.where(np.isnat(instants), np.timedelta64("NaT", "s"), offsets.astype("m8[s]"))


def _offset(zone: tzinfo, second: int) -> int:
    moment = (_EPOCH + timedelta(seconds=second)).astimezone(zone)
    return int((moment.utcoffset() or timedelta()).total_seconds())


def zones_fitting(times: Zoned) -> tuple[str, ...]:
    """Name every zone that has these offsets at these times, or if none does, each offset.

    "+01:00" in January may be Berlin or Lagos, which part in summer. Keeping both tells later
    which new times can be converted for sure.
    """
    if times.zone:
        return (times.zone,)
    known = times.take(~np.isnat(times.offsets))
    offsets = known.offsets.astype(np.int64)
    if not offsets.any():
        return ("UTC",) if len(offsets) else ()
    seconds = (known.clocks - known.offsets).astype("M8[s]").astype(np.int64).clip(*_REACH)
    distinct, firsts = np.unique(offsets, return_index=True)
    spread = np.argsort(seconds)[np.linspace(0, len(seconds) - 1, _PROBES).astype(int)]
    probes = {(int(seconds[row]), int(offsets[row])) for row in (*firsts, *spread)}
    fitting = (
        name
        for name in sorted(zoneinfo.available_timezones() - {"localtime"})
        if all(_offset(zone_named(name), second) == offset for second, offset in probes)
    )
    return tuple(fitting) or tuple(map(_offset_name, distinct.tolist()))


def _offset_name(seconds: int) -> str:
    return str(timezone(timedelta(seconds=seconds))).removeprefix("UTC") or "UTC"


def are_several_places(names: Sequence[str]) -> bool:
    """Tell whether `zones_fitting` has found offsets that no one zone has."""
    return len(names) > 1 and any(name.startswith(("+", "-")) for name in names)


def on_clock_of(names: Sequence[str], times: Zoned) -> tuple[Zoned, NDArray[np.bool_]]:
    """Return times as the clock of the named zones shows them, and the rows where that is unclear.

    A time stays as it is if it has no offset, or the one that any of the zones has then. Others
    are converted if all the zones agree. An offset of zero is taken for UTC, not for a place.
    Among the offsets of several places, every place keeps its clock.
    """
    if are_several_places(names):
        return times, (times.offsets == np.timedelta64(0, "s")) & ("UTC" not in names)
    rows = np.flatnonzero(~np.isnat(times.offsets))
    instants, offsets = times.clocks - times.offsets, times.offsets.copy()
    unclear = np.zeros(len(offsets), bool)
    unclear[rows] = not names
    for number, zone in enumerate(_known(names)):
        theirs, own = offsets_at(zone, instants[rows]), times.offsets[rows]
        local = (theirs == own) & ((own.astype(np.int64) != 0) | (zone is UTC))
        unclear[rows] = ~local & (unclear[rows] | ((theirs != offsets[rows]) & (number > 0)))
        offsets[rows] = theirs
        rows = rows[~local]
    clocks = np.where(np.isnat(offsets), times.clocks, instants + offsets)
    return Zoned(clocks, offsets, names[0] if len(names) == 1 else None), unclear


def _known(names: Sequence[str]) -> list[tzinfo]:
    """Return the named zones. Computers differ in which aliases they have, so one is enough."""
    zones = []
    for name in names:
        with contextlib.suppress(DataError):
            zones.append(zone_named(name))
    return zones or list(map(zone_named, names))
