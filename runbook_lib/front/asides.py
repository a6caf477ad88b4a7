"""What the start page shows to be read, in place of itself: the history of the notes, and the review."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import ipywidgets as widgets

from runbook_lib.incident.history import Change, history_of
from runbook_lib.incident.request import Request, parse_request
from runbook_lib.openclaw.install import require_install
from runbook_lib.report.history import timeline
from runbook_lib.report.widgets import LivePanel, framed, notice, row
from runbook_lib.report.wording import FIELDS

_LATEST = 30


def changes_for(typed: Mapping[str, Any]) -> list[tuple[Change, Request | None]]:
    """The latest changes, each with the rollback that would take it back. One more than is shown, if there is one."""
    asked = parse_request(**{name: typed[name] for name in ("agent", "files", "backup_dir")})

    def rollback(change: Change) -> Request | None:
        which = {"agent": change.note.agent.id, "files": [change.note.name], "backup_dir": asked.backup_dir}
        return parse_request(rollback=True, source=change.before.label, **which) if change.before else None

    changes = history_of(require_install(os.environ, asked.profile), asked)
    return [(change, rollback(change)) for change in islice(changes, _LATEST + 1)]


def history(
    panel: LivePanel, changes: Sequence[tuple[Change, Request | None]], begin: Callable[[Request], None]
) -> Iterator[widgets.Widget]:
    if any(rollback for _, rollback in changes):
        words = "Newest first. Click a line to see what came and went. Going back shows you a plan first."
    else:
        words = "No earlier version is known. To keep them from now on, run `runbook snapshot create --memory`."
    yield widgets.HTML(notice("How the notes have changed", panel.words(words), "plain"))
    for entry, (_, rollback) in zip(timeline([change for change, _ in changes[:_LATEST]]), changes, strict=False):
        back = [panel.button("Go back to before this", partial(begin, rollback))] if rollback else []
        yield row([widgets.HTML(entry, layout={"flex": "1 1 20em"}), *back])
    if len(changes) > _LATEST:
        yield widgets.HTML(f"There are earlier changes. For those of one note, name it in “{FIELDS['files'].label}”.")


def review() -> widgets.Widget:
    from runbook_lib.report.review import Review  # pandas is slow to load

    return widgets.HTML(framed(Review().write()[0]))
