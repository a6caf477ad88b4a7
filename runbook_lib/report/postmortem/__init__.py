"""The post-mortem: facts from the receipts, and the operator's own words beside them."""

from pathlib import Path

from runbook_lib.errors import RunbookError
from runbook_lib.files import write_atomically
from runbook_lib.incident.store import Store, now
from runbook_lib.report.markup import View
from runbook_lib.report.postmortem.account import account_of
from runbook_lib.report.postmortem.document import Document
from runbook_lib.report.postmortem.notes import read_notes, start_notes
from runbook_lib.report.postmortem.render import as_html, as_markdown, as_view

PAGE = "postmortem.html"
TWIN = "postmortem.md"


def write_postmortem(store: Store) -> Path:
    """Publish the receipts, then write the page and its Markdown twin beside them. Returns the page."""
    _write(store)
    return store.reports / PAGE


def write_and_show(store: Store) -> View:
    """The same for a notebook, which must not show a path: it gets the page's first screen."""
    return as_view(_write(store))


def _write(store: Store) -> Document:
    store.publish()
    folder = store.reports
    start_notes(folder)
    try:
        notes, problem = read_notes(folder), ""
    except RunbookError as error:  # a badly saved file must not cost an incident its report
        notes, problem = {}, f"{error.message} {error.next_step}"
    document = account_of(store.read_receipts(), now(), notes, problem)
    for name, text in ((PAGE, as_html(document)), (TWIN, as_markdown(document))):
        write_atomically(folder / name, text.encode(), mode=0o644, durable=False)
    return document
