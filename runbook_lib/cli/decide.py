"""`approve`, `reject` and `status`: they read or write the record, and never touch the install."""

from typing import Any

import click

from runbook_lib.cli.common import emit, incident_argument, json_flag
from runbook_lib.errors import RunbookError

_COLUMNS = "{:<26}{:<23}{:<13}{:<23}{}"


@click.command()
@incident_argument
@click.option("--by", required=True, metavar="NAME", help="Who approves. The report shows it.")
@click.option("--confirm", required=True, metavar="ACTION", help="The plan's action, typed out.")
@click.option("--minutes", type=float, default=60, show_default=True, help="How long the approval lasts.")
@json_flag
def approve(incident: str, by: str, confirm: str, minutes: float, as_json: bool) -> None:
    """Record an approval of the plan. `resume` then acts on it."""
    from runbook_lib.cli.terminal import show
    from runbook_lib.incident import approval
    from runbook_lib.incident.store import Store

    store = Store(incident)
    approval.approve(store, by=by, confirm=confirm, minutes=minutes)
    show(store, as_json=as_json, plan_was_shown=True)


@click.command()
@incident_argument
@click.option("--by", metavar="NAME", help="Who rejects. The report shows it.")
@json_flag
def reject(incident: str, by: str | None, as_json: bool) -> None:
    """Reject the plan, or revoke its approval."""
    from runbook_lib.cli.terminal import show
    from runbook_lib.incident import approval
    from runbook_lib.incident.store import Store

    store = Store(incident)
    approval.reject(store, by=by or "the operator")
    show(store, as_json=as_json, plan_was_shown=True)


@click.command()
@click.argument("incident", required=False, metavar="[ID]", help="Without it, every incident.")
@json_flag
def status(incident: str | None, as_json: bool) -> None:
    """Show where an incident stands, or list them all."""
    from runbook_lib.cli.terminal import show, summary
    from runbook_lib.incident.store import Store, incident_ids

    if incident is not None:
        return show(Store(incident), as_json=as_json)
    listed: list[dict[str, Any]] = []
    for name in incident_ids():
        try:
            listed.append(summary(Store(name)))
        except RunbookError as error:
            listed.append({"incident": name, "error": {"code": error.code, "message": str(error)}})
    if as_json:
        return emit(listed)
    if not listed:
        return print("No incidents yet. `runbook check` looks at your install; `runbook run` opens one.")
    print(_COLUMNS.format("Incident", "State", "Layer", "Action", "Reason"))
    for row in listed:
        state, layer, action = row.get("state", "damaged record"), row.get("layer") or "-", row.get("action") or "-"
        print(_COLUMNS.format(row["incident"], state, layer, action, next(iter(row.get("reasons", ())), "")))
    return None
