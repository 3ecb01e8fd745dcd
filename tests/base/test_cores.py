"""Counting cores, with the files of other systems laid out in a folder."""

import os

import pytest

from xpnet._base import cores

V2 = "30 24 0:26 {} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = "37 36 0:33 {} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
OTHERS = (
    "38 36 0:35 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n1 0 8:1 / / rw - ext4 a rw"
)


@pytest.fixture
def system(monkeypatch, tmp_path):
    """A function that makes a machine of 64 cores. Quotas are in cores, by folder."""

    def system(membership, mounts, quotas):
        files = {"proc/self/cgroup": membership, "proc/self/mountinfo": mounts + OTHERS}
        for group, quota in quotas.items():
            folder, allowed = f"sys/fs/cgroup/{group}", quota and int(quota * 50_000)
            if group.startswith("cpu"):
                files[f"{folder}/cpu.cfs_quota_us"] = f"{allowed or -1}\n"
                files[f"{folder}/cpu.cfs_period_us"] = "50000\n"
            else:
                files[f"{folder}/cpu.max"] = f"{allowed or 'max'} 50000\n"
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(cores, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.delenv("XPNET_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    return system


@pytest.mark.parametrize(
    ("membership", "mounts", "quotas", "expected"),
    [
        pytest.param("0::/", V2.format("/"), {".": None}, 64, id="v2 without a quota"),
        pytest.param("0::/", V2.format("/"), {".": 2.5}, 2, id="v2 container"),
        pytest.param("0::/", V2.format("/"), {".": 0.5}, 1, id="half a core"),
        pytest.param("0::/a/b", V2.format("/"), {"a": 8, "a/b": 3, "c": 1}, 3, id="v2 nested"),
        pytest.param(
            "0::/a/b/c", V2.format("/"), {"a": 2, "a/b": 8, "a/b/c": None}, 2, id="parent"
        ),
        pytest.param("0::/../a", V2.format("/"), {".": 4}, 4, id="outside the namespace"),
        pytest.param("0::/a", "", {"a": 4}, 4, id="mounts not listed"),
        pytest.param("3:cpu,cpuacct:/", V1.format("/"), {"cpu,cpuacct": None}, 64, id="v1 free"),
        pytest.param(
            "3:cpu,cpuacct:/docker/7f/job",
            V1.format("/docker/7f"),
            {"cpu,cpuacct": 6, "cpu,cpuacct/job": 5},
            5,
            id="v1 container",
        ),
        pytest.param(
            "4:cpuset:/other\n3:cpu,cpuacct:/slurm/job\n0::/",
            V1.format("/"),
            {"cpu,cpuacct/slurm": 2, "cpu,cpuacct/slurm/job": None, "cpu,cpuacct/other": 1},
            2,
            id="v1 parent",
        ),
    ],
)
def test_the_lowest_quota_above_the_process_counts(system, membership, mounts, quotas, expected):
    system(membership, mounts, quotas)
    assert cores.thread_count() == expected


def test_a_system_without_cgroups_uses_all_its_cores(system):
    assert cores.thread_count() == 64


@pytest.mark.parametrize(
    ("ours", "openmp", "expected"), [("", "3", 3), ("", "3,2", 3), ("", "32", 8), ("12", "3", 12)]
)
def test_the_environment(system, monkeypatch, ours, openmp, expected):
    system("0::/", V2.format("/"), {".": 8})
    monkeypatch.setenv("XPNET_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert cores.thread_count() == expected
