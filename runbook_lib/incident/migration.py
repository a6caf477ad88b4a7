"""Reads a record of format 1 as one of today's. The file is rewritten only when the incident next changes."""

import os
from typing import Any

Json = dict[str, Any]

_STEPS = {
    "write_files": "write",
    "save_decisions": "append",
    "reset_chats": "new_chats",
    "put_copies_back": "restore_database",
}


def migrated(stored: Json) -> Json:
    if "record_format" in stored:
        return stored
    record = {**stored, "record_format": 2}
    record["side_effects"] = record.pop("traces", {})
    record["canaries"] = [canary for stored_one in record.get("canaries", ()) for canary in _canaries(stored_one)]
    if plan := record.get("plan"):
        record["plan"] = {name: value for name, value in plan.items() if name not in ("choices", "restore")}
        record["plan"]["operations"] = _operations(stored)
    if execution := record.get("execution"):
        record["execution"] = _execution(execution, record)
    return record


def _canaries(stored: Json) -> list[Json]:
    """The agent wrote its answer to a file, which has to go just as the note has."""
    canary = {name: value for name, value in stored.items() if name not in ("result", "used")}
    return [canary, canary | {"note": stored["result"], "ours": True, "made_folder": False}]


def _execution(stored: Json, record: Json) -> Json:
    """`planted` named the canaries in the snapshot, which their file names tell as well."""
    execution = {name: value for name, value in stored.items() if name != "planted"}
    if execution["finished_at"]:
        return execution
    # The two steps that followed `reset` are part of it now, and like every other they are safe to repeat.
    execution["journal"] = [
        step
        | {"name": _STEPS.get(step["name"], step["name"])}
        | ({"finished_at": None} if step["name"] == "reset" else {})
        for step in execution["journal"]
    ]
    if any(undo["put_back"] or undo["taken_away"] for undo in record["undos"]):
        execution["acted"] = list(range(len(record["plan"]["operations"])))
    return execution


def _operations(record: Json) -> list[Json]:
    """Each action had its own encoding in `choices`."""
    plan, action, choices = record["plan"], record["diagnosis"]["action"], record["plan"]["choices"]
    roles = {target["path"]: target["role"] for target in plan["targets"]}
    if action == "new_session":
        return _new_session(choices, roles, record["diagnosis"]["agent_ids"])
    if action == "reindex":
        return [
            _operation("reindex", agent=agent, way=way, path=target["path"], role=target["role"])
            for (agent, way), target in zip(choices.items(), plan["targets"], strict=True)
        ]
    if action == "repair_database":
        return _repair_database(choices, roles, record["incident"])
    if action in ("repair_memory", "repair_config"):
        return [_rewrite(path, hashes, roles, action) for path, hashes in choices.items()]
    # Nothing was ever moved to these places, so what is missing comes back from the snapshot.
    never = f"{record['state_folder']}.never-moved-{record['incident']}"
    aside = [{"path": path, "place": f"{never}/{number}"} for number, path in enumerate(plan["restore"])]
    markers = [path for path, role in roles.items() if role.startswith("<marker")]
    return [_operation("reset", scope=action, doomed=plan["targets"], aside=aside, optional=markers)]


def _new_session(choices: dict[str, str], roles: dict[str, str], agents: list[str]) -> list[Json]:
    stores = {role: path for path, role in roles.items()}
    operations, chats = [], []
    for choice, value in choices.items():
        kind, _, name = choice.partition(" ")
        if kind == "save":
            operations.append(_operation("append", path=name, role=roles[name], text=value))
        else:
            role = f"<chats of agent {agents.index(value) + 1 if value in agents else 1}>"
            chats.append({"agent": value, "key": name, "store": stores.get(role, ""), "role": role})
    return [*operations, _operation("new_chats", chats=chats), _operation("remove_chat_copies", chats=chats)]


def _repair_database(choices: dict[str, str], roles: dict[str, str], incident: str) -> list[Json]:
    operations = [
        _operation("set_aside", path=path, role=roles[path], folder=f"{path}.damaged-{incident}") for path in choices
    ]
    for path, copy in choices.items():
        if copy:
            digest, _, archive = copy.partition(" ")
            operations.append(
                _operation("restore_database", path=path, role=roles[path], archive=archive, sha256=digest)
            )
    return operations


def _rewrite(path: str, hashes: str, roles: dict[str, str], action: str) -> Json:
    before, after = hashes.split()
    layer = "workspace" if action == "repair_memory" else "config"
    fields = {"path": path, "role": roles.get(os.path.realpath(path), "<file>"), "layer": layer, "before": before}
    if after == "absent":
        return _operation("remove", **fields)
    return _operation("write" if layer == "workspace" else "write_config", **fields, after=after)


def _operation(kind: str, **fields: Any) -> Json:
    return {"kind": kind, "fields": fields}
