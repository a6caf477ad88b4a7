"""The shell script beside each archive, which restores it without the runbook."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from runbook_lib.paths import anchor, outermost, owner_among

from .model import Snapshot

_CONTENTS = """\
archive={archive}
archive_bytes={size}
all_kib={all_kib}

# What is restored: the path, the KiB that it needs, and where it leads if it is a link.
each_root() {{
{roots}
}}

# What the runbook may have renamed for the time of a reset: the path, and its other name.
each_displaced() {{
{displaced}
}}"""


def restore_script(snapshot: Snapshot, size: int, paths: Iterable[str], displaced: Mapping[str, str]) -> bytes:
    """`paths` are those to swap, whether or not the snapshot holds them. `size` is the archive's."""
    roots = outermost(paths)
    root_of = owner_among(roots)
    kib: Counter[str | None] = Counter()
    for path, entry in snapshot.entries.items():
        kib[root_of(path)] += entry.stored_bytes // 1024 + 4  # a name may take a disk block of its own
    links = {root: snapshot.entries[root].link for root in roots if root in snapshot.entries}
    contents = _CONTENTS.format(
        archive=shlex.quote(str(snapshot.archive)),
        size=size,
        all_kib=kib.total(),
        roots=_calls((root, str(kib[root]), links.get(root, "")) for root in roots),
        displaced=_calls((anchor(path), anchor(place)) for path, place in reversed(list(displaced.items()))),
    )
    return os.fsencode(Path(__file__).with_name("restore.sh").read_text().replace("@CONTENTS@", contents))


def _calls(rows: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"    $1 {shlex.join(row)}" for row in rows) or "    :"
