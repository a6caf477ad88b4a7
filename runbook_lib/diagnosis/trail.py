"""Follows a phrase through one agent's Markdown, index, prompt and chats."""

import os
from dataclasses import dataclass
from functools import cached_property

from runbook_lib.diagnosis.evidence import Memory
from runbook_lib.files import children
from runbook_lib.gate.phrase import Phrase, plain
from runbook_lib.git import ask_git
from runbook_lib.openclaw.chats import Mentions, mentions
from runbook_lib.openclaw.memory import NOTES_FOLDER, ROOT_FILES, is_canary, read_text


@dataclass(frozen=True)
class Trail:
    """Each step lists the files that hold the phrase, by their path from the workspace."""

    memory: Memory
    phrase: Phrase

    @cached_property
    def saved(self) -> list[str]:
        memory = self.memory
        beside = (path for path in children(memory.agent.workspace) if path.name.endswith(".md"))
        texts = {path.name: read_text(path) for path in beside} | memory.others | memory.indexable
        return [name for name, text in texts.items() if text and not is_canary(name) and self.phrase.is_in(text)]

    @cached_property
    def indexed(self) -> list[str]:
        # A long line is cut into chunks at any point, even within a word.
        index, joined = self.memory.index, self.phrase.text.replace(" ", "")
        names = (name for name in index.chunks if not is_canary(name))
        texts = {name: plain(index.text(name)) for name in names}
        return [
            name
            for name, text in texts.items()
            if self.phrase.is_in(text) or (name in self.saved and joined in text.replace(" ", ""))
        ]

    @cached_property
    def loaded(self) -> list[str]:
        prompt = self.memory.prompt
        return [name for name, file in prompt.items() if self.phrase.is_in(file.head) or self.phrase.is_in(file.tail)]

    @property
    def cut_off(self) -> list[str]:
        prompt = self.memory.prompt
        return [name for name in self.saved if name in prompt and prompt[name].cut and name not in self.loaded]

    @property
    def searchable(self) -> list[str]:
        return [name for name in self.saved if name in self.indexed]

    @cached_property
    def chats(self) -> Mentions | None:
        return mentions(self.memory.install, self.memory.agent, self.phrase.is_in, self.phrase.may_be_in)

    @cached_property
    def committed(self) -> list[str]:
        """Memory files that held it on one line at some point in the workspace's git history."""
        workspace = self.memory.agent.workspace
        if not os.path.exists(workspace / ".git") or not self.phrase.words:
            return []
        pattern = "[^[:alnum:]]+".join(self.phrase.words)
        options = ["--no-textconv", "--no-ext-diff", "--no-renames", "--no-show-signature", "--format=", "--name-only"]
        log = ask_git(workspace, "log", *options, "-z", "-i", f"-G{pattern}", "--", *ROOT_FILES, NOTES_FOLDER)
        names = (os.fsdecode(name.strip(b"\n")) for name in log.split(b"\0"))
        return [name for name in dict.fromkeys(names) if name and not is_canary(name)]
