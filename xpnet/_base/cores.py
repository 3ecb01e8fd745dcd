"""How many cores this process may keep busy."""

import functools
import os
import sys
from pathlib import Path, PurePosixPath

from xpnet._base import job

_ROOT = Path("/")  # Tests put a system's files elsewhere.


def thread_count() -> int:
    """Return XPNET_THREADS, or else `core_count` within OMP_NUM_THREADS."""
    if asked := os.environ.get("XPNET_THREADS"):
        if not (asked.strip().isdecimal() and int(asked) > 0):
            raise ValueError(f"XPNET_THREADS must be a positive whole number, not {asked!r}.")
        return int(asked)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(core_count(), (limit.isdecimal() and int(limit)) or sys.maxsize)


def core_count() -> int:
    """Count the cores that this process may use, within its quota and its share among ranks."""
    return job.role.cores or min(len(usable_cores()), core_quota())


def usable_cores() -> set[int]:
    """Return the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def core_quota() -> int:
    """Count the cores' worth of time that Linux allows this process's cgroup and all above it."""
    quota = sys.maxsize
    for group in _cgroups(_ROOT, _read(_ROOT / "proc/self/cgroup")):
        v1 = (group / name for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
        match _read(group / "cpu.max").split() or [_read(path).strip() for path in v1]:
            case [allowed, period] if allowed.isdecimal() and period.isdecimal():  # Not max or -1.
                quota = min(quota, max(1, int(allowed) // int(period)))
    return quota


@functools.cache
def _cgroups(system: Path, membership: str) -> list[Path]:
    """Return the folders that may hold a quota for a process, given its /proc/self/cgroup.

    A container often has its own group mounted at the top, and is still told that group's full
    path. So the top is always among them, and so is what remains of the path below the mount.
    """
    paths: dict[str, PurePosixPath] = {}  # By controller. Version 2 has one for all, under "".
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
    mounts = {("", "/", "/sys/fs/cgroup"), ("cpu", "/", "/sys/fs/cgroup/cpu")}
    for line in _read(system / "proc/self/mountinfo").splitlines():
        if " - cgroup" in line:
            _, _, _, root, place, *_, options = line.split()
            if (v2 := " - cgroup2 " in line) or "cpu" in options.split(","):
                mounts.add(("" if v2 else "cpu", root.replace("\\134", "\\"), place))
    groups = []
    for controller, root, place in mounts:
        groups.append(top := system / place.lstrip("/"))
        if controller in paths and paths[controller].is_relative_to(root):
            below = paths[controller].relative_to(root)
            groups += (top / part for part in (below, *below.parents) if part.name)
    return groups


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
