"""What installing xpnet brings, by the C library of the machine that installs it."""

from pathlib import Path

import pytest
from hatchling.metadata.core import ProjectMetadata
from hatchling.plugin.manager import PluginManager
from packaging import tags
from packaging.requirements import Requirement


@pytest.mark.parametrize(
    ("tag", "system", "machine", "compiles"),
    [
        ("manylinux_2_36_x86_64", "linux", "x86_64", True),
        ("manylinux_2_36_aarch64", "linux", "aarch64", True),
        ("macosx_14_0_arm64", "darwin", "arm64", True),
        ("win_amd64", "win32", "AMD64", True),
        ("musllinux_1_2_x86_64", "linux", "x86_64", False),
    ],
)
def test_llvmlite_is_asked_for_where_it_has_a_wheel(monkeypatch, tag, system, machine, compiles):
    monkeypatch.setattr(tags, "platform_tags", lambda: [tag])
    metadata = ProjectMetadata(str(Path(__file__).parents[1]), PluginManager())
    markers = {"sys_platform": system, "platform_machine": machine}
    asked = map(Requirement, metadata.core.dependencies)
    names = {each.name for each in asked if not each.marker or each.marker.evaluate(markers)}
    assert "numpy" in names
    assert ("llvmlite" in names) == compiles
