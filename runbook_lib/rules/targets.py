"""Which target a path belongs to, when targets are nested."""

from collections.abc import Iterable


def owners(paths: Iterable[str], roots: Iterable[str]) -> dict[str, str]:
    """For each path that lies at or below one of `roots`, the deepest such root."""
    known: dict[str, str | None] = {"": None} | {root.rstrip("/"): root for root in roots}

    def owner(path: str) -> str | None:
        trail = []
        while path not in known:
            trail.append(path)
            path = path.rpartition("/")[0]
        known.update(dict.fromkeys(trail[1:], known[path]))
        return known[path]

    return {path: root for path in paths if (root := owner(path))}
