"""Stands in for the OpenClaw CLI on a sandbox, in a hundredth of its time. It really deletes, indexes and searches.

It takes no turn that can be seen into, like an agent that another program runs, so verification searches by itself.
"""

import hashlib
import json
import os
import sqlite3
import sys
import time

HERE = os.path.dirname(os.path.abspath(sys.argv[0]))
_, _, PROFILE, *WORDS = sys.argv
HOME = os.environ["HOME"]
STATE = f"{HOME}/.openclaw-{PROFILE}"
CONFIG = os.environ.get("OPENCLAW_CONFIG_PATH", f"{STATE}/openclaw.json")


def option(name):
    return WORDS[WORDS.index(name) + 1]


def read(path):
    with open(path, "rb") as stream:
        return stream.read()


def workspaces():
    agents = json.loads(read(CONFIG))["agents"]
    entries = agents.get("entries") or {entry["id"]: entry for entry in agents.get("list", [{"id": "main"}])}
    return {name: entry.get("workspace", agents["defaults"]["workspace"]) for name, entry in entries.items()}


def step(path):
    """Waits for leave to go on, as `steps.py` has the runbook do."""
    if pipes := os.environ.get("STEP_PIPES"):
        with open(f"{pipes}/steps", "w") as steps, open(f"{pipes}/go", "rb", buffering=0) as go:
            print(json.dumps(["openclaw", "delete", path]), file=steps, flush=True)
            if not go.read(1):
                sys.exit("The test is gone.")


def remove(path):
    if os.path.isdir(path) and not os.path.islink(path):
        for name in sorted(os.listdir(path), reverse=True):
            remove(f"{path}/{name}")
        os.rmdir(path)
    elif os.path.lexists(path):
        step(path)
        os.unlink(path)


def reset():
    scope = option("--scope")
    if scope == "full":
        targets = [STATE, *workspaces().values()]
    elif scope == "config":
        targets = [CONFIG]
    else:
        sessions = [f"{STATE}/agents/{agent}/sessions" for agent in sorted(os.listdir(f"{STATE}/agents"))]
        targets = [CONFIG, f"{STATE}/credentials", *sessions]
    for path in targets:
        if "--dry-run" in WORDS:
            print("[dry-run] remove", path.replace(HOME, "~"))
        else:
            remove(path)


def validate():
    try:
        unknown = json.loads(read(CONFIG)).keys() & {"memorySearch"}
        issues = [{"path": "<root>", "message": f'Unrecognized key: "{key}"'} for key in unknown]
    except (OSError, ValueError) as error:
        issues = [{"path": "<root>", "message": str(error)}]
    print(json.dumps({"valid": not issues, "issues": issues}))


def index(agent):
    """One chunk for each note. Returns the notes' texts."""
    top, path = workspaces()[agent], f"{STATE}/agents/{agent}/agent/openclaw-agent.sqlite"
    daily = [f"{folder}/{name}" for folder, _, names in os.walk(f"{top}/memory") for name in names]
    roots = [f"{top}/{name}" for name in read(f"{HERE}/indexed").decode().split()]
    notes = {note: read(note) for note in (*roots, *daily) if note.endswith(".md") and os.path.isfile(note)}
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if not os.path.exists(path):
        with open(f"{path}.new", "wb") as stream:
            stream.write(read(f"{HERE}/agent.sqlite"))
        os.rename(f"{path}.new", path)
    database = sqlite3.connect(path)
    database.execute("PRAGMA synchronous = OFF")
    with database:
        for table in ("chunk_provenance", "chunk_recall_metadata", "chunks_fts", "chunks", "sources"):
            if database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [f"memory_index_{table}"]).fetchone():
                database.execute(f"DELETE FROM memory_index_{table}")
        for note, data in notes.items():
            name, digest = os.path.relpath(note, top), hashlib.sha256(data).hexdigest()
            database.execute(
                "INSERT INTO memory_index_sources (path, source, hash, mtime, size) VALUES (?, 'memory', ?, ?, ?)",
                (name, digest, os.stat(note).st_mtime * 1000, len(data)),
            )
            database.execute(
                "INSERT INTO memory_index_chunks (id, path, source, start_line, end_line, hash, model, text, embedding,"
                " updated_at) VALUES (?, ?, 'memory', 1, ?, ?, 'fts-only', ?, ?, ?)",
                (name, name, data.count(b"\n") + 1, digest, data.decode(), b"", int(time.time() * 1000)),
            )
    database.close()
    return {os.path.relpath(note, top): data.decode() for note, data in notes.items()}


def search():
    query = next(word for word in WORDS if word.startswith("--query=")).removeprefix("--query=")
    hits = [{"path": name, "snippet": text} for name, text in index(option("--agent")).items() if query in text]
    print(json.dumps({"results": hits}))


def turn():
    queries = [json.loads(line[7:]) for line in option("--message").splitlines() if line.startswith("SEARCH ")]
    found = [text for text in index(option("--agent")).values() if any(query in text for query in queries)]
    print(json.dumps({"meta": {"finalAssistantVisibleText": "".join(found) or "OK"}}))


COMMANDS = {
    "reset": reset,
    "config validate": validate,
    "memory index": lambda: index(option("--agent")),
    "memory search": search,
    "agent": turn,
}
COMMANDS.get(" ".join(WORDS[:2]), COMMANDS.get(WORDS[0], lambda: sys.exit("The stand-in has no such command.")))()
