"""Chooses the dependencies as xpnet is installed, since no marker names the C library."""

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging import tags


class Dependencies(MetadataHookInterface):
    def update(self, metadata):
        musl = any(tag.startswith("musllinux") for tag in tags.platform_tags())
        metadata["dependencies"] = self.config["dependencies"] + (
            [] if musl else self.config["unless-musl"]
        )
