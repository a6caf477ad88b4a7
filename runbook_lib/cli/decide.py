"""`approve`, `reject` and `status`: they read or write the record, and never touch the install."""

from typing import Annotated, Any

import typer

from runbook_lib.cli.common import IncidentId, JsonFlag, emit
from runbook_lib.errors import RunbookError

_COLUMNS = "{:<26}{:<23}{:<13}{:<23}{}"


def approve(
    incident: IncidentId,
    by: Annotated[str, typer.Option(metavar="NAME", help="Who approves. The report shows it.")],
    confirm: Annotated[str, typer.Option(metavar="ACTION", help="The plan's action, typed out.")],
    minutes: Annotated[float, typer.Option(help="How long the approval lasts.")] = 60,
    as_json: JsonFlag = False,
) -> None:
    """Record an approval of the plan. `resume` then acts on it."""
    from runbook_lib.cli.terminal import show
    from runbook_lib.incident import approval
    from runbook_lib.incident.store import Store

    store = Store(incident)
    approval.approve(store, by=by, confirm=confirm, minutes=minutes)
    show(store, as_json=as_json, plan_was_shown=True)


def reject(
    incident: IncidentId,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who rejects. The report shows it.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Reject the plan, or revoke its approval."""
    from runbook_lib.cli.terminal import show
    from runbook_lib.incident import approval
    from runbook_lib.incident.store import Store

    store = Store(incident)
    approval.reject(store, by=by or "the operator")
    show(store, as_json=as_json, plan_was_shown=True)


def status(
    incident: Annotated[str | None, typer.Argument(metavar="[ID]", help="Without it, every incident.")] = None,
    as_json: JsonFlag = False,
) -> None:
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
