"""Follows symbolic links, remembering each one on the way."""

import os
from pathlib import Path

_MAX_LINKS = 40


def route(path: str | Path) -> list[str]:
    """Every link that leads to `path`, then its real location. Restoring all of them makes `path` work again."""
    links: list[str] = []
    reached, ahead = "/", list(Path(path).parts[1:])
    while ahead and len(links) < _MAX_LINKS:
        step = os.path.normpath(os.path.join(reached, ahead.pop(0)))
        if os.path.islink(step):
            links.append(step)
            reached, ahead = "/", [*Path(reached, os.readlink(step)).parts[1:], *ahead]
        else:
            reached = step
    return [*links, reached]
