"""Repairs that give files new contents. The preview decides every byte, and the step writes exactly those."""

import difflib
import hashlib
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from runbook_lib.actions.base import Preview, Procedure
from runbook_lib.files import is_readable, own_like, sha256_of, write_atomically
from runbook_lib.gate.reasons import reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.approval import cannot_carry_on
from runbook_lib.incident.record import Target
from runbook_lib.text import at_most

Contents = Mapping[Path, bytes | None]  # None: the file is to go

CHANGED_MEANWHILE = reason(
    "changed_after_approval",
    "This file changed after the approval, so it was left as it is.",
    "Open a new incident, whose plan starts from what the file holds now.",
)
NOT_A_FILE = reason(
    "target_not_a_file",
    "This is not a regular file that you may read, so it cannot be backed up and replaced.",
    "Make it readable or move it away, then `runbook resume {id}`.",
)
_ABSENT = "absent"
_DIFF_LINES = 400


class Rewrite(Procedure):
    """`choices` maps each file to its hash before and after. The new bytes wait in the incident's private folder."""

    def steps(self) -> dict[str, Callable[[], None]]:
        return {"write_files": self._write}

    def propose(self, plan: Preview, path: Path, data: bytes | None, role: str, layer: Layer) -> None:
        if os.path.exists(path) and not is_readable(path):
            plan.blockers.append(NOT_A_FILE.about(role, path))
            return
        if data is not None:
            self.case.staged.mkdir(mode=0o700, exist_ok=True)
            write_atomically(self.case.staged / _hash(data), data)
        plan.choices[str(path)] = _transition(path, data)
        plan.targets += [t for t in targets_for(path, role, layer, removed=data is None) if t not in plan.targets]

    def planned(self) -> Contents:
        return {path: self._contents(after) for path, _, after in self._changes()}

    def was_planned(self, contents: Contents) -> bool:
        """Whether an earlier preview of this incident ended in exactly these changes."""
        plan = self.case.read().plan
        return bool(plan and plan.choices == {str(path): _transition(path, data) for path, data in contents.items()})

    def untouched(self) -> list[Path]:
        """Files that are as they were before the repair."""
        return [path for path, before, _ in self._changes() if _state(path) == before]

    def _changes(self) -> Iterator[tuple[Path, str, str]]:
        for path, transition in self.case.plan.choices.items():
            before, after = transition.split()
            yield Path(path), before, after

    def _write(self) -> None:
        roles = {target.path: target.role for target in self.case.plan.targets}
        for path, before, after in self._changes():
            real, state = Path(os.path.realpath(path)), _state(path)
            if state == after:
                continue
            if state != before or str(real) not in roles:
                self.deviate(CHANGED_MEANWHILE.about(roles.get(str(real), ""), path))
            elif (data := self._contents(after)) is None:
                real.unlink()
            else:
                for folder in reversed([folder for folder in real.parents if not folder.exists()]):
                    folder.mkdir(mode=0o700)
                    own_like(folder, folder.parent.stat())
                replace_file(real, data)

    def _contents(self, digest: str) -> bytes | None:
        if digest == _ABSENT:
            return None
        if _state(staged := self.case.staged / digest) != digest:
            why = "The approved contents of a file are no longer in the incident's folder."
            raise cannot_carry_on(self.case, "staged_file_damaged", why)
        return staged.read_bytes()


def targets_for(path: Path, role: str, layer: Layer, *, removed: bool = False) -> list[Target]:
    """The real file behind `path`, after the outermost folder that has to be made for it."""
    real = Path(os.path.realpath(path))
    made = [folder for folder in real.parents if not os.path.lexists(folder)][-1:]
    folders = [Target(role="<new folder>", layer=layer, path=str(folder), effect="create") for folder in made]
    if not os.path.lexists(real):
        return [*folders, Target(role=role, layer=layer, path=str(real), effect="create")]
    return [Target(role=role, layer=layer, path=str(real), effect="delete" if removed else "overwrite")]


def replace_file(path: Path, data: bytes | BinaryIO) -> None:
    """Keeps the mode and the owner."""
    exists = path.exists()
    like = (path if exists else path.parent).stat()
    write_atomically(path, data, mode=stat.S_IMODE(like.st_mode) if exists else 0o600)
    own_like(path, like)


def diff_of(path: Path, origin: str, old: str, new: str) -> str:
    lines = list(difflib.unified_diff(old.splitlines(), new.splitlines(), str(path), origin, lineterm="", n=2))
    return "\n".join([*at_most(_DIFF_LINES, lines), ""])


def _hash(data: bytes | None) -> str:
    return _ABSENT if data is None else hashlib.sha256(data).hexdigest()


def _state(path: Path) -> str:
    return sha256_of(path) if is_readable(path) else "unreadable" if os.path.exists(path) else _ABSENT


def _transition(path: Path, data: bytes | None) -> str:
    return f"{_state(path)} {_hash(data)}"
