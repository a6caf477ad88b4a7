"""What real OpenClaw releases printed and did in a sandbox. `python -m tools.record_lessons --openclaw` records it."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runbook_lib.gate.reasons import FindingReceipt, Model
from runbook_lib.openclaw.install import Install, locate

HOME = "/home/you"
FOLDER = Path(__file__).with_name("recorded")


class Run(Model):
    command: str
    output: str  # stdout and stderr, as a terminal mixes them
    code: int


class Recording(Model):
    """One scene. Paths are relative to the home folder."""

    release: str
    runs: tuple[Run, ...]
    workspaces: dict[str, str] = {}  # by agent
    files: dict[str, str] = {}  # as the scene began, each with the start of its SHA-256
    deleted: tuple[str, ...] = ()
    archived: dict[str, str] = {}  # like `files`, read out of OpenClaw's archive
    findings: tuple[FindingReceipt, ...] = ()


def recording(scene: str) -> Recording:
    return Recording.model_validate_json((FOLDER / f"{scene}.json").read_bytes())


@contextmanager
def rebuilt(scene: Recording) -> Iterator[Install]:
    """The scene's install as empty files in a temporary folder, for the code that works out targets."""
    with tempfile.TemporaryDirectory(prefix="runbook-lesson-") as folder:
        home = Path(folder).resolve()
        for name in scene.files:
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).touch()
        agents = [{"id": agent, "workspace": f"~/{path}"} for agent, path in scene.workspaces.items()]
        (home / ".openclaw/openclaw.json").write_text(json.dumps({"agents": {"list": agents}}))
        yield locate({"HOME": str(home)}, version=scene.release)
