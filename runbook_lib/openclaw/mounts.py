"""Between the paths that OpenClaw reads and stores, and those under which this machine has the same files."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

# Stands for what only the container has. Nothing exists below /dev/null, and not even root can write there.
UNMOUNTED = Path("/dev/null/unmounted")


class Mount(NamedTuple):
    inside: Path
    outside: Path  # with every link resolved
    writable: bool = True
    volume: str = ""  # its name, if the engine manages it


@dataclass(frozen=True)
class PathMap:
    """With no `mounts`, OpenClaw runs on this machine, and every path stands for itself."""

    mounts: tuple[Mount, ...] | None = None

    def to_host(self, inside: str | Path) -> Path:
        """Below UNMOUNTED if no mount holds it."""
        path = Path(inside)
        if self.mounts is None:
            return path
        path = Path(os.path.normpath("/" / path))
        mount = self.mount_at(path) or Mount(Path("/"), UNMOUNTED)
        return mount.outside / path.relative_to(mount.inside)

    def to_inside(self, host: str | Path) -> Path | None:
        """None if OpenClaw cannot see it: no mount leads there, or another mount lies on top."""
        path = Path(host)
        if self.mounts is None:
            return path
        mounts = sorted([*self.mounts, Mount(Path("/"), UNMOUNTED)], key=lambda mount: -len(mount.outside.parts))
        ways = (
            mount.inside / path.relative_to(mount.outside) for mount in mounts if path.is_relative_to(mount.outside)
        )
        return next((way for way in ways if self.to_host(way) == path), None)

    def named_in(self, file: Path, name: str | Path) -> Path:
        """Where a name leads that an include or a link in this file of ours gives, relative to its folder."""
        return self.to_host(os.path.normpath((self.to_inside(file) or file).parent / name))

    def mount_at(self, inside: Path) -> Mount | None:
        """The deepest one that holds it."""
        holding = (mount for mount in self.mounts or () if inside.is_relative_to(mount.inside))
        return max(holding, key=lambda mount: len(mount.inside.parts), default=None)

    def is_host_path(self, text: str) -> bool:
        """Whether a setting names mounted files as this machine does, where OpenClaw would find nothing."""
        path = Path(text)
        is_ours = any(path.is_relative_to(mount.outside) for mount in self.mounts or () if mount.outside != Path("/"))
        return is_ours and not self.mount_at(path)

    def leads_astray(self, link: Path) -> bool:
        """Whether a link leads to other files from here than from inside the container."""
        return os.path.islink(link) and self.named_in(link, link.readlink()) != LOCAL.named_in(link, link.readlink())


LOCAL = PathMap()


def shown(path: Path) -> str:
    """For people. What only the container has goes by its name there."""
    return str(path).removeprefix(str(UNMOUNTED))


def is_unmounted(path: Path) -> bool:
    return path.is_relative_to(UNMOUNTED)
