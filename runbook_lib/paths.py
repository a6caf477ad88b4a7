"""Where a path leads, and which paths lie within which. Paths are absolute and normalised; "" stands for the top."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

_MAX_LINKS = 40


def anchor(path: str | Path) -> str:
    """What `rm -r path` really touches: links are resolved in the parent, but not in the last name."""
    path = Path(path)
    return os.path.normpath(os.path.join(os.path.realpath(path.parent), path.name))


def real(path: str | Path) -> Path:
    """With every link resolved. Unlike `Path.resolve`, it does not raise at a loop."""
    return Path(os.path.realpath(path))


def _link_on_disk(path: str) -> str | None:
    return os.readlink(path) if os.path.islink(path) else None


def route(path: str | Path, link_at: Callable[[str], str | None] = _link_on_disk) -> list[str]:
    """Every link that leads to `path`, then its real location. Restoring all of them makes `path` work again.

    Links that form a loop lead nowhere, so then the last of them stands for the location.
    """
    links: list[str] = []
    reached, ahead = "/", list(Path(path).parts[1:])
    while ahead:
        if len(links) == _MAX_LINKS:
            return links
        step = os.path.normpath(os.path.join(reached, ahead.pop(0)))
        if target := link_at(step):
            links.append(step)
            reached, ahead = "/", [*Path(reached, target).parts[1:], *ahead]
        else:
            reached = step
    return [*links, reached]


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def ancestors(path: str) -> Iterator[str]:
    while path := parent_of(path):
        yield path


def within(path: str | Path, root: str | Path) -> bool:
    """Whether `path` is `root` or lies below it, by text alone."""
    return f"{path}/".startswith(str(root).rstrip("/") + "/")


def contains(root: str | Path, path: str | Path) -> bool:
    """Whether removing `root` would remove what `path` leads to. A link contains nothing.

    For guards. It asks the disk, because a folder has other names where case is ignored, or through a bind mount.
    """
    target = os.path.realpath(path)
    if within(target, anchor(root)):
        return True
    wanted = _identity(root)
    return wanted is not None and any(_identity(place) == wanted for place in (target, *ancestors(target)))


def _identity(path: str | Path) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def owner_among(roots: Iterable[str]) -> Callable[[str], str | None]:
    """Finds the deepest root that a path is within. Each folder is looked up once, however many roots there are."""
    tops = {root.rstrip("/"): root for root in roots}
    folders = {"": tops.get("")}

    def owner(path: str) -> str | None:
        parent = parent_of(path)
        if parent not in folders:
            folders[parent] = next((tops[above] for above in ancestors(path) if above in tops), folders[""])
        return tops.get(path) or folders[parent]

    return owner


def owners(paths: Iterable[str], roots: Iterable[str]) -> dict[str, str]:
    """For each path that is within one of `roots`, the deepest such root."""
    owner = owner_among(roots)
    return {path: root for path in paths if (root := owner(path))}


def outermost(roots: Iterable[str]) -> list[str]:
    unique = set(roots)
    owner = owner_among(unique)
    return sorted(root for root in unique if root == "/" or not owner(parent_of(root)))
