"""What an action is given, what it returns, and the reasons that several actions give."""

import hashlib
import os
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from runbook_lib.actions.operations import Append, Operation, Remove, Write, WriteConfig, digest_of
from runbook_lib.diagnosis.damage import loss_findings
from runbook_lib.diagnosis.evidence import Memory
from runbook_lib.diffs import diff_of
from runbook_lib.files import bytes_in, is_readable
from runbook_lib.gate.reasons import Finding, Option, Reason, reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.request import Request
from runbook_lib.incident.versions import Versions
from runbook_lib.openclaw.agents import Agent, guess_config
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.reset import onboarding_commands
from runbook_lib.openclaw.trust import is_trust_unknown, untrusted_files
from runbook_lib.text import text_to_compare

NOTHING_TO_DO = reason(
    "nothing_would_change", "This action would change nothing.", "`runbook check` says what is wrong."
)
WHICH_AGENT = reason("no_agent_chosen", "Several agents could be meant.", "Run again with --agent ID as well.")
NO_SEARCH = reason(
    "search_needed",
    "These lines would lie outside the agent's prompt, and it cannot search its notes.",
    "Mend one or the other first: `runbook check` names the settings, and `runbook run --set` changes them.",
)
LAST_COPIES_GO = reason(
    "last_copies_leave_index",
    "The index holds text that these notes have lost, and the checks bring the index up to date.",
    "The opening snapshot keeps that text: `runbook run --layer workspace --file NAME` brings it back later.",
    unit="files",
)
ONBOARDING = reason(
    "onboarding_needed",
    "No config will be left. Onboarding makes a new one, but forgets other agents and the search provider.",
    "Run the commands that `runbook status {id}` shows, then `runbook resume {id}`.",
)
NOT_A_FILE = reason(
    "target_not_a_file",
    "This is not a regular file that you may read, so it cannot be backed up and replaced.",
    "Make it readable or move it away, then `runbook resume {id}`.",
)
NOT_TEXT = reason(
    "note_not_utf8",
    "This note, or its earlier version, is not UTF-8 text: it may be UTF-16 or Latin-1, or hold NUL bytes.",
    "Save it as UTF-8 and run again. `runbook rollback` and --from FILE replace a note whole, whatever it holds.",
)
TRUST_FIRST = reason(
    "untrusted_text_would_move",
    "OpenClaw does not trust this file. Under another name its text would be trusted, unseen.",
    "Read it first: `runbook run --action trust_file --file NAME`.",
)
TRUSTED_AGAIN = reason(
    "untrusted_files_trusted_again",
    "OpenClaw does not trust these files, and forgets that with its shared database. It will trust them again.",
    "Read them first: a stranger or a web page may have put text there.",
    unit="files",
)
TRUST_UNKNOWN = reason(
    "distrust_forgotten",
    "The damaged database no longer says which notes OpenClaw distrusted. It may trust any of these again.",
    "Read them first, if a stranger or a web page may have put text there.",
    unit="files",
)


@dataclass(frozen=True)
class Situation:
    """All that an action may go by."""

    incident: str
    opened_at: datetime
    request: Request
    layer: Layer
    action: str
    findings: Sequence[Finding]
    install: Install
    versions: Versions
    config_accepted: bool | None = None  # by OpenClaw, if it was asked about the config as it is now
    version: str | None = None  # of the program
    version_tested: bool = True
    earlier: Sequence[Operation] = ()  # what this incident planned last time

    @property
    def faults(self) -> list[Finding]:
        """Those that this action mends; with --agent, not those of other agents."""
        faults = [found for found in self.findings if found.severity == "fault" and found.action == self.action]
        return [fault for fault in faults if not self.request.agent or fault.agent in (self.request.agent, None)]


@dataclass(repr=False)
class Proposal:
    """The operations, and what the approver should know. `Plan` says what each list of reasons means."""

    operations: list[Operation] = field(default_factory=list)
    contents: dict[str, bytes] = field(default_factory=dict)  # what the operations write, by hash
    keep: list[Layer] = field(default_factory=list)
    overreach: list[Reason] = field(default_factory=list)
    blockers: list[Reason] = field(default_factory=list)
    losses: list[Reason] = field(default_factory=list)
    survivors: list[Reason] = field(default_factory=list)
    remarks: list[Reason] = field(default_factory=list)
    protect: list[str | Path] = field(default_factory=list)
    diff: str = ""

    def write(self, path: Path, data: bytes | None, role: str, layer: Layer, *, origin: str | None = None) -> None:
        """Give a file these bytes, or with None remove it. `origin` is a fixed word, such as `git`."""
        if os.path.exists(path) and not is_readable(path):
            self.blockers.append(NOT_A_FILE.about(role, path))
        elif data is None:
            self.operations.append(Remove(path=str(path), role=role, layer=layer, before=digest_of(path)))
        else:
            after = hashlib.sha256(data).hexdigest()
            self.contents[after] = data
            kind = WriteConfig if layer is Layer.CONFIG else Write
            write = kind(path=str(path), role=role, layer=layer, before=digest_of(path), after=after, origin=origin)
            self.operations.append(write)

    def write_note(self, path: Path, data: bytes | None, role: str, label: str, *, origin: str | None = None) -> None:
        """As `write`, and the approver sees the difference. `label` says where the new text comes from."""
        old, new = (text_to_compare(one) for one in (bytes_in(path), data or b""))
        self.diff += diff_of(path, label, old, new)
        self.write(path, data, role, Layer.WORKSPACE, origin=origin)

    def append(self, path: Path, text: str, role: str) -> None:
        """Add lines to a note. A note gets one operation, so that undo has one edit to take back."""
        adding = Append(path=os.path.realpath(path), role=role, text=text, heading="## Saved by the operator")
        for number, write in enumerate(self.operations):
            if isinstance(write, Write) and str(write.real) == adding.path:
                data = adding.added_to(self.contents[write.after])
                self.contents[after := hashlib.sha256(data).hexdigest()] = data
                self.operations[number] = write.but(after=after)
                return
        self.operations.append(adding)


def blocked(*blockers: Reason) -> Proposal:
    return Proposal(blockers=list(blockers))


def which_agent(agents: Iterable[Agent]) -> Reason:
    return WHICH_AGENT.offering(Option(label=f"--agent {one.id}", request={"agent": one.id}) for one in agents)


def last_copies(
    install: Install, request: Request, *, warning: Reason = LAST_COPIES_GO, but: Container[str] = ()
) -> list[Reason]:
    """`warning`, about each workspace with text that only the index still holds. Every verification indexes."""
    found = []
    for agent in install.agents:
        losses = loss_findings(Memory(install, agent), on_purpose=request.removed_on_purpose)
        paths = [path for loss in losses if loss.action == "repair_memory" for path in loss.paths if path not in but]
        if paths:
            found.append(warning.listing(paths, agent.workspace_role))
    return found


def cannot_search(memory: Memory) -> list[Reason]:
    """For a plan that puts lines where only a search finds them."""
    obstacles = [one.evidence for one in memory.search_obstacles if one.certain or not memory.search.enabled]
    return [NO_SEARCH.about(memory.agent.role, "\n".join(obstacles))] if obstacles else []


def trust_regained(install: Install, *, but: Container[Path] = ()) -> list[Reason]:
    """For a plan that discards the shared database. `but` names the files that its successor distrusts too."""
    if is_trust_unknown(install):
        loaded = [workspace / name for workspace in install.workspaces for name in ("MEMORY.md", "USER.md")]
        warning, paths = TRUST_UNKNOWN, [path for path in loaded if path.exists()]
    else:
        warning, paths = TRUSTED_AGAIN, untrusted_files(install)
    regained = [str(path) for path in paths if path not in but]
    return [warning.listing(regained)] if regained else []


def onboarding(install: Install) -> Reason:
    """Its detail is the commands. If the config is unusable, the copy that names the agents names the provider too."""
    config = guess_config(install.config, install.environ) if install.config.problem else install.config
    return ONBOARDING.about(detail=onboarding_commands(replace(install, config=config)))
