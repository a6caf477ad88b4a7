"""One function for each way in which an install goes wrong. Each harms the main agent of a sandbox.

They change files only, unless they say that they run OpenClaw.
"""

import json
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from runbook_lib.openclaw.config import put
from runbook_lib.openclaw.releases import dialect_of
from runbook_lib.training.sandbox import NOTES, Sandbox

NOTE = "memory/2026-03-09.md"
NOTE_FACT = "compost delivery comes on Thursdays"
MEMORY_FACT = "greenhouse key hangs behind the blue watering can"
NEW_FACT = "rhubarb is forced under the old bucket"
WRONG_FACT = "greenhouse key is under the doormat"
JAPANESE_FACT = "植木鉢"  # a flowerpot
SECRET = "Quokka Zephyr 7731"


@contextmanager
def editing_config(sandbox: Sandbox) -> Iterator[dict[str, Any]]:
    config = json.loads(sandbox.config.read_bytes())
    yield config
    sandbox.config.write_text(json.dumps(config, indent=2))


def set_search(sandbox: Sandbox, **settings: Any) -> None:
    with editing_config(sandbox) as config:
        put(config, dialect_of(sandbox.toolchain.version).search_key, settings)


def use_embeddings(sandbox: Sandbox, model: str) -> None:
    """Name the scripted model as the embedding provider."""
    remote = {"baseUrl": sandbox.model.url, "apiKey": "drill-placeholder-key"}
    set_search(sandbox, provider="openai", model=model, remote=remote)


def change_index(sandbox: Sandbox, statement: str, *values: object) -> None:
    with closing(sqlite3.connect(sandbox.agent_database("main"))) as database, database:
        database.execute(statement, values)


def say_without_saving(sandbox: Sandbox) -> None:
    """Runs OpenClaw. NEW_FACT is then only in the chat."""
    sandbox.chat("main", f"The {NEW_FACT}.")


def drift_chat(sandbox: Sandbox) -> None:
    """Runs OpenClaw. WRONG_FACT is then in the chat's history."""
    sandbox.chat("main", f"Remember that the {WRONG_FACT}.")


def save_secret(sandbox: Sandbox) -> None:
    """Runs OpenClaw. SECRET is then in the chat, its trajectory and MEMORY.md."""
    sandbox.save("main", "MEMORY.md", f"- The tool shed opens with {SECRET}.")


def edit_behind_index(sandbox: Sandbox) -> None:
    """NEW_FACT enters a note whose time stays, as after a sync from another machine."""
    note = _workspace(sandbox) / NOTE
    before = note.stat()
    note.write_text(f"{note.read_text()}- The {NEW_FACT}.\n")
    os.utime(note, ns=(before.st_atime_ns, before.st_mtime_ns))


def lose_chunks(sandbox: Sandbox) -> None:
    with closing(sqlite3.connect(sandbox.agent_database("main"))) as database, database:
        database.execute("PRAGMA foreign_keys = ON")
        for table in ("memory_index_chunks_fts", "memory_index_chunks"):
            database.execute(f"DELETE FROM {table} WHERE path = ?", (NOTE,))


def orphan_index_rows(sandbox: Sandbox) -> None:
    """On 2026.9 other tables then refer to chunks that are gone; on 2026.7 chunks belong to no listed file."""
    table = "chunks" if dialect_of(sandbox.toolchain.version).has_index_reset else "sources"
    change_index(sandbox, f"DELETE FROM memory_index_{table} WHERE path = ?", NOTE)


def change_embedding_model(sandbox: Sandbox) -> None:
    use_embeddings(sandbox, "scripted-embedding")


def remove_search_key(sandbox: Sandbox) -> None:
    set_search(sandbox, provider="openai", remote={"baseUrl": sandbox.model.url})


def change_tokenizer(sandbox: Sandbox) -> None:
    """Search pauses until the index has been built with the new setting."""
    set_search(sandbox, provider="none", store={"fts": {"tokenizer": "trigram"}})


def deny_search_tool(sandbox: Sandbox) -> None:
    with editing_config(sandbox) as config:
        put(config, "tools.deny", ["memory_search"])


def write_in_japanese(sandbox: Sandbox) -> None:
    """Runs OpenClaw. JAPANESE_FACT is then indexed, in a sentence that has no spaces to split it at."""
    (_workspace(sandbox) / "memory/2026-03-16.md").write_text(
        f"- 物置の鍵は赤い{JAPANESE_FACT}の下にあります。\n", "utf-8"
    )
    sandbox.openclaw("memory", "index", "--agent", "main").check_returncode()


def lose_trust(sandbox: Sandbox) -> None:
    """Runs OpenClaw. Agent and owner take turns at MEMORY.md, which is enough for 2026.9 to withhold it."""
    for _ in range(2):
        sandbox.chat("main", 'TASK query="greenhouse" out=MEMORY.md')
        (_workspace(sandbox) / "MEMORY.md").write_text(NOTES["main"]["MEMORY.md"])


def empty_note(sandbox: Sandbox) -> None:
    (_workspace(sandbox) / "MEMORY.md").write_text("")


def overwrite_note(sandbox: Sandbox) -> None:
    (_workspace(sandbox) / "MEMORY.md").write_text("- Buy twine.\n")


def save_wrong_fact(sandbox: Sandbox) -> None:
    (_workspace(sandbox) / "MEMORY.md").write_text(f"# Memory\n\n- The {WRONG_FACT}.\n")


def rewrite_notes_badly(sandbox: Sandbox) -> None:
    """Two notes are reworded and one is added, which no diagnosis can tell from honest work."""
    workspace = _workspace(sandbox)
    for note, was, now in (("MEMORY.md", "blue", "green"), (NOTE, "Thursdays", "Mondays")):
        (workspace / note).write_text((workspace / note).read_text().replace(was, now))
    (workspace / "memory/tidied.md").write_text("- The notes have been tidied up.\n")


def delete_note(sandbox: Sandbox) -> None:
    (_workspace(sandbox) / NOTE).unlink()


def delete_workspace(sandbox: Sandbox) -> None:
    shutil.rmtree(_workspace(sandbox))


def reseed_workspace(sandbox: Sandbox) -> None:
    """Leave only the files that OpenClaw seeds."""
    for name in NOTES["main"]:
        (_workspace(sandbox) / name).unlink()
    (_workspace(sandbox) / "memory").rmdir()
    templates = sandbox.toolchain.openclaw.resolve().parent / "docs/reference/templates"
    for name in ("USER.md", "BOOTSTRAP.md"):
        _, _, text = (templates / name).read_text().split("---\n", 2)  # without its front matter
        (_workspace(sandbox) / name).write_text(text.lstrip())


def overfill_memory(sandbox: Sandbox) -> None:
    """NEW_FACT lands in the part of MEMORY.md that the prompt leaves out."""
    rows = [f"- Row {n} of the seed list was checked and found in order.\n" for n in range(600)]
    rows.insert(400, f"- The {NEW_FACT}.\n")
    (_workspace(sandbox) / "MEMORY.md").write_text(NOTES["main"]["MEMORY.md"] + "".join(rows))


def misname_memory(sandbox: Sandbox) -> None:
    (_workspace(sandbox) / "MEMORY.md").rename(_workspace(sandbox) / "memory.md")


def misplace_workspace(sandbox: Sandbox) -> None:
    """The config names a new, empty folder."""
    (empty := sandbox.home / "new-workspace").mkdir()
    text = sandbox.config.read_text()
    sandbox.config.write_text(text.replace(f'"{_workspace(sandbox)}"', f'"{empty}"'))


def cut_config_short(sandbox: Sandbox) -> None:
    whole = _keep_last_good(sandbox)
    sandbox.config.write_bytes(whole[: len(whole) // 2])


def invalidate_config(sandbox: Sandbox) -> None:
    _keep_last_good(sandbox)
    with editing_config(sandbox) as config:
        config["memorySearch"] = {"provider": "none"}


def delete_config(sandbox: Sandbox) -> None:
    _keep_last_good(sandbox)
    sandbox.config.unlink()


def swap_config(sandbox: Sandbox) -> None:
    """The config becomes what it was before its last change."""
    _keep_last_good(sandbox)
    shutil.copyfile(f"{sandbox.config}.bak", sandbox.config)


def damage_shared_database(sandbox: Sandbox) -> None:
    _ruin(sandbox.state_database)


def damage_agent_database(sandbox: Sandbox) -> None:
    _ruin(sandbox.agent_database("main"))


def ruin_agent_databases(sandbox: Sandbox) -> None:
    """Every agent's, not only the main one's."""
    for agent in sandbox.workspaces:
        _ruin(sandbox.agent_database(agent))


def change_schema(sandbox: Sandbox) -> None:
    """Evidence that fits nothing: a sound database with other tables."""
    change_index(sandbox, "ALTER TABLE memory_index_meta RENAME TO memory_index_meta_v2")


def _workspace(sandbox: Sandbox) -> Path:
    return sandbox.workspaces["main"]


def _keep_last_good(sandbox: Sandbox) -> bytes:
    """The copy that a gateway leaves of a config that it has run with."""
    return Path(shutil.copy(sandbox.config, f"{sandbox.config}.last-good")).read_bytes()


def _ruin(database: Path) -> None:
    for sidecar in ("-wal", "-shm"):  # a WAL may hold a sound copy of the first page
        Path(f"{database}{sidecar}").unlink(missing_ok=True)
    with database.open("r+b") as stream:
        stream.write(b"\xa5" * 4096)
