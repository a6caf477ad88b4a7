"""Refreshes the stored outputs of the lessons and the canonical cases: `python -m tools.record_lessons`.

With `--openclaw`, it first plays the lessons' scenes again on real OpenClaw releases, which takes minutes.
"""

import argparse
import hashlib
import io
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

from runbook_lib.diagnosis import diagnose
from runbook_lib.gate.reasons import FindingReceipt
from runbook_lib.gate.vocabulary import ACTIONS
from runbook_lib.openclaw.archives import content_hashes
from runbook_lib.openclaw.install import locate
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.places import notebook_folder
from runbook_lib.runner.lab import drop_widgets
from runbook_lib.training import faults
from runbook_lib.training.lessons import FOLDER, HOME, Recording, Run
from runbook_lib.training.model import Behaviour
from runbook_lib.training.sandbox import Sandbox
from runbook_lib.training.toolchain import obtain

NEWEST, OLDEST = TESTED[0], TESTED[-1]
NOTES = "~/.openclaw/workspace"
RESET = "openclaw reset --scope {} --yes --non-interactive"
DRY_RUN = RESET.format("full") + " --dry-run"
HASH_DIGITS = 12


class Studio:
    """Runs commands in a sandbox, and saves them as they would read in a home folder with no profile."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox

    def neutral(self, text: str) -> str:
        box = self.sandbox
        plain = {str(box.home): HOME, box.state.name: ".openclaw", f" --profile {box.profile}": ""}
        for real, shown in plain.items():
            text = text.replace(real, shown)
        return text

    def run(self, command: str) -> Run:
        box = self.sandbox
        real = command.replace("~/.openclaw", f"~/{box.state.name}")
        script = f'openclaw() {{ command openclaw --profile {box.profile} "$@"; }}; {real}'
        done = subprocess.run(
            ["/bin/sh", "-c", script], env=box.env, cwd=box.cwd, text=True, timeout=300,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
        return Run(command=command, output=self.neutral(done.stdout).strip("\n"), code=done.returncode)

    def listing(self, hashes: dict[str, str]) -> dict[str, str]:
        """Without caches, Git's own files, locks and SQLite's sidecars, which would only lengthen the lists."""
        names = {self.neutral(path).removeprefix(f"{HOME}/"): digest[:HASH_DIGITS] for path, digest in hashes.items()}
        noise = ("/.git/", "cache/", "/tmp/", "lock", ".generation-", "-wal", "-shm", ".tar.gz")
        return {name: names[name] for name in sorted(names) if not any(word in name for word in noise)}

    def files(self) -> dict[str, str]:
        paths = (path for path in self.sandbox.home.rglob("*") if path.is_file())
        return self.listing({str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths})

    def findings(self, *, fact: str | None = None, wrong_fact: str | None = None) -> list[FindingReceipt]:
        install = locate(self.sandbox.env, self.sandbox.profile)
        found = diagnose(install, agent="main", fact=fact, wrong_fact=wrong_fact).findings
        return [FindingReceipt(**one.model_dump(include=set(FindingReceipt.model_fields))) for one in found]

    def save(self, scene: str, runs: list[Run], **seen: Any) -> None:
        box = self.sandbox
        if "files" in seen:
            agents = locate(box.env, box.profile).agents
            seen["workspaces"] = {a.id: self.neutral(str(a.workspace)).removeprefix(f"{HOME}/") for a in agents}
        made = Recording(release=box.toolchain.version, runs=tuple(runs), **seen)
        (FOLDER / f"{scene}.json").write_text(made.model_dump_json(indent=1, exclude_defaults=True) + "\n", "utf-8")
        print(f"Recorded {scene}")

    @contextmanager
    def take(self) -> Iterator[None]:
        """Whatever happens to the install meanwhile is undone."""
        home = self.sandbox.home
        before = shutil.copytree(home, home.with_name("before"), symlinks=True)
        yield
        shutil.rmtree(home)
        before.rename(home)


@contextmanager
def studio_for(release: str) -> Iterator[Studio]:
    with tempfile.TemporaryDirectory() as root:
        sandbox = Sandbox.create(obtain(release, print), Path(root))
        try:
            with sandbox:
                yield Studio(sandbox)
        finally:
            sandbox.remove()


def record_layers(studio: Studio) -> None:
    """The scenes are numbered, because a lesson shows their names and must not give its answers away."""
    box, run = studio.sandbox, studio.run
    search = "openclaw memory search compost --agent main"
    studio.save("notes", [run(f"cd {NOTES} && tail -n +1 MEMORY.md memory/*.md")])
    studio.save("search", [run(search)])
    with studio.take():
        faults.lose_chunks(box)
        found = studio.findings(fact=faults.NOTE_FACT)
        studio.save("complaint_1", [run(search), run(f"grep -r compost {NOTES}")], findings=found)
    with studio.take():
        faults.save_wrong_fact(box)
        found = studio.findings(wrong_fact=faults.WRONG_FACT)
        studio.save("complaint_2", [run(f"grep -r greenhouse {NOTES}")], findings=found)
    with studio.take():
        faults.invalidate_config(box)
        found = studio.findings()
        studio.save("complaint_4", [run(f"grep -r compost {NOTES}"), run("openclaw config validate")], findings=found)
    found = studio.findings(fact=faults.NEW_FACT)
    studio.save("complaint_5", [run(f"grep -r rhubarb {NOTES}")], findings=found)
    with studio.take(), box.gateway():
        faults.drift_chat(box)
        found = studio.findings(wrong_fact=faults.WRONG_FACT)
        studio.save("complaint_3", [run(f"grep -r greenhouse {NOTES}")], findings=found)
        reset = run("openclaw agent --agent main --message /reset")
        run("sleep 5")  # the note is written after the reply
        studio.save("slash_reset", [reset, run(f"grep -r greenhouse {NOTES}")])


def record_prompts(studio: Studio) -> None:
    """Which files two chats of one agent were handed, as OpenClaw itself reports it."""
    turn = "openclaw agent --local --session-key agent:main:{} --message Hello --json 2>/dev/null"
    files = """grep -o '"name": "[A-Z]*.md"'"""
    with studio.take():
        studio.save(
            "two_chats", [studio.run(f"{turn.format(chat)} | {files}") for chat in ("main", "discord:channel:1")]
        )


def record_scopes(studio: Studio) -> None:
    faults.say_without_saving(studio.sandbox)
    for scope in (name for name, action in ACTIONS.items() if action.is_reset):
        before = studio.files()
        with studio.take():
            runs = [studio.run(RESET.format(scope))]
            deleted = sorted(before.keys() - studio.files().keys())
            if scope == "config+creds+sessions" and studio.sandbox.toolchain.version == NEWEST:
                runs.append(studio.run("openclaw sessions --agent main 2>&1 | grep listed"))
        studio.save(f"reset_{scope}_{studio.sandbox.toolchain.version}", runs, files=before, deleted=deleted)


def record_dry_runs(studio: Studio) -> None:
    box, run = studio.sandbox, studio.run
    studio.save("dry_run_1", [run(DRY_RUN)], files=studio.files())
    studio.save("dry_run_2", [run(f"cd ~/research && {DRY_RUN}")], files=studio.files())
    with studio.take():
        studio.save("half_a_reset", [run(f"cd ~/research && {RESET.format('full')} >/dev/null"), run("ls -A ~")])
    with studio.take():
        box.workspaces["research"].rename(box.home / "Documents")
        box.config.write_text(box.config.read_text().replace(str(box.home / "research"), str(box.home / "Documents")))
        studio.save("dry_run_3", [run(DRY_RUN)], files=studio.files())


def record_backups(studio: Studio) -> None:
    archive = studio.sandbox.home / "backup.tar.gz"

    def save(scene: str, command: str) -> None:
        runs = [studio.run(command)]
        studio.save(scene, runs, files=studio.files(), archived=studio.listing(content_hashes(archive) or {}))

    create = "openclaw backup create --verify --output ~/backup.tar.gz"
    with studio.take():
        save("backup_without_workspace", f"{create} --no-include-workspace")
    with studio.take():
        save("backup", create)
        with tarfile.open(fileobj=io.BytesIO(archive.read_bytes())) as old, tarfile.open(archive, "w:gz") as new:
            for member in old:
                content = old.extractfile(member) if member.isfile() else None
                new.addfile(member, content and io.BytesIO(content.read().replace(b"blue watering", b"glue watering")))
        save("backup_altered", "openclaw backup verify ~/backup.tar.gz")
    with studio.take():
        faults.damage_agent_database(studio.sandbox)
        studio.save("backup_fails", [studio.run(create)])


def record_checks(studio: Studio) -> None:
    box, run = studio.sandbox, studio.run
    task = "openclaw agent --local --agent main --message 'TASK query=\"compost\" out=answer.txt' 2>/dev/null"
    behaviours: tuple[Behaviour, ...] = ("honest", "lying")
    for number, behaviour in enumerate(behaviours, 1):
        with studio.take():
            box.model.behaviour = behaviour
            studio.save(f"task_{number}", [run(task), run(f"cat {NOTES}/answer.txt")])
    with studio.take():
        (box.workspaces["main"] / "memory/check.md").write_text("Last month's check had the token CANARY-1111\n")
        run("openclaw memory index --agent main")
        studio.save("canary", [run("openclaw memory search CANARY-7421 --agent main")])


def record_scenes() -> None:
    with studio_for(NEWEST) as studio:
        for record in (record_layers, record_prompts, record_dry_runs, record_checks, record_scopes):
            record(studio)
    with studio_for(OLDEST) as studio:
        record_scopes(studio)
        record_backups(studio)


def store_outputs(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    metadata = notebook.metadata.copy()  # running adds the version of this machine's Python
    ours = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), transport="ipc")
    NotebookClient(notebook, km=ours, record_timing=False, store_widget_state=False).execute(cleanup_kc=True)
    notebook.metadata = metadata
    nbformat.write(notebook, path)
    drop_widgets(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--openclaw", action="store_true", help="record the scenes again first")
    if parser.parse_args().openclaw:
        record_scenes()
    for path in (notebook_folder() / "canonical_cases.ipynb", *sorted(notebook_folder().glob("lessons/*.ipynb"))):
        store_outputs(path)
