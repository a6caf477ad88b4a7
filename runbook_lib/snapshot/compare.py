"""The disk beside a snapshot."""

import os
from collections.abc import Iterable
from pathlib import Path

from runbook_lib.files import sha256_of
from runbook_lib.paths import anchor, owner_among, within

from .model import Changes, Entry, Obstacle, Snapshot
from .tree import walk

CLOCK_TICK_NS = 20_000_000  # file times are this coarse: two writes within one tick can leave the same stamp


def locate(snapshot: Snapshot, paths: Iterable[str | Path]) -> list[str]:
    """Anchor the paths, except those that the snapshot knows: a link may have replaced their folder since."""
    return [
        text if text in snapshot.entries or any(within(root, text) for root in snapshot.roots) else anchor(path)
        for path in paths
        for text in [os.path.abspath(path)]
    ]


def same_contents(snapshot: Snapshot, then: Entry, now: Entry) -> bool:
    if (then.kind, then.size, then.link, then.device) != (now.kind, now.size, now.link, now.device):
        return False
    if then.kind != "file":
        return True
    if then.stamp == now.stamp and then.ctime_ns < snapshot.created.timestamp() * 1e9 - CLOCK_TICK_NS:
        return True
    try:
        return sha256_of(now.path) == then.sha256
    except OSError:
        return False


def changes(snapshot: Snapshot, roots: Iterable[str | Path] | None = None) -> Changes:
    """What differs at or below `roots`. What cannot be read counts as modified; a folder's time does not."""
    places = snapshot.roots if roots is None else locate(snapshot, roots)
    unseen = set(filter(owner_among(places), snapshot.entries))
    obstacles: list[Obstacle] = []
    added, modified = set(), set()
    for now in walk((place for place in places if anchor(place) == place), obstacles):
        then = snapshot.entries.get(now.path)
        unseen.discard(now.path)
        if then is None:
            added.add(now.path)
        elif (
            then.mode != now.mode
            or (then.kind == "file" and then.mtime_ns != now.mtime_ns)
            or not same_contents(snapshot, then, now)
        ):
            modified.add(now.path)
    unreadable = {obstacle.path for obstacle in obstacles}
    modified.update(unreadable - added, filter(owner_among(unreadable), unseen))
    return Changes(sorted(added), sorted(unseen - modified), sorted(modified))
