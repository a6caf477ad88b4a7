"""Compares what `check` says of prompt and search with real turns, on seeded random installs of both releases.

A round is one random config with several agents, served by one gateway. A draw is one turn of one of them, with a
session, file sizes and an edit history of its own. Only the model is scripted.
"""

import argparse
import json
import random
import re
import resource
import sys
import tempfile
import threading
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

from runbook_lib.diagnosis import diagnose
from runbook_lib.openclaw.config import dig, put
from runbook_lib.openclaw.databases import json_of
from runbook_lib.openclaw.install import locate
from runbook_lib.openclaw.policy import agent_in
from runbook_lib.openclaw.releases import TESTED, Dialect, dialect_of
from runbook_lib.training.faults import editing_config
from runbook_lib.training.sandbox import Sandbox
from runbook_lib.training.toolchain import obtain

Settings = dict[str, Any]  # by dotted key; SEARCH stands for the release's key

WRITERS = ["write", "edit", "apply_patch", "exec"]
SESSIONS = (
    *("main", "main", "main", "main", "errands", "direct:6", "telegram:direct:7", "slack:work:dm:8", "groups"),
    *("discord:channel:1", "telegram:group:2", "whatsapp:9@g.us", "slack:work:channel:3:thread:4", "telegram:cron:1"),
    *("cron:digest", "subagent:5"),
)
TOOLS: tuple[Settings, ...] = (
    *({"tools.profile": name} for name in ("minimal", "messaging", "coding", "full")),
    {"tools.profile": "messaging", "tools.alsoAllow": ["group:memory"]},
    {"tools.allow": ["read", "write", "web_fetch"]},
    {"tools.allow": ["read", "memory_*"]},
    {"tools.allow": ["group:fs", "group:plugins"]},
    *({"tools.deny": names} for names in (["group:memory"], ["Memory_Search"], ["memory-core"], ["browser"], WRITERS)),
    {"tools.byProvider": {"scripted": {"deny": ["memory_search"]}}},
    {"tools.byProvider": {"scripted/scripted-1": {"profile": "minimal"}}},
    {"tools.byProvider": {"other": {"deny": ["*"]}}},
    {"tools.sandbox.tools.alsoAllow": ["memory_search"]},
    {"tools.sandbox.tools.allow": ["group:fs", "group:memory"]},
)
PROMPTS: tuple[Settings, ...] = (
    *({"contextInjection": mode} for mode in ("never", "always", "continuation-skip")),
    *({"bootstrapMaxChars": limit} for limit in (3000, 12_000, 40_000)),
    *({"bootstrapTotalMaxChars": limit} for limit in (9000, 20_000, 90_000)),
)
SANDBOXES: tuple[Settings, ...] = tuple(
    {"sandbox.mode": mode, "sandbox.workspaceAccess": access}
    for mode in ("non-main", "all")
    for access in ("none", "ro", "rw")
)
WHOLE_INSTALL: tuple[Settings, ...] = (
    {"plugins.deny": ["memory-core"]},
    {"plugins.slots.memory": "none"},
    {"session.dmScope": "main"},
    {"session.dmScope": "per-peer"},
    {"session.store": "~/chats/{agentId}/list.json"},
    {"session.store": "~/chats/sessions.json"},
    {"tools.subagents.tools.deny": ["group:memory"]},
)
HISTORIES = (
    ("agent",),
    ("hand",),
    ("agent", "hand"),
    ("hand", "agent"),
    ("agent", "hand", "agent"),
    ("agent", "agent"),
)
MARKS = ("heron gatepost", "walnut ledger", "copper thimble", "自行车", "amber lantern", "marble sundial")
# With these, `check` says that it cannot tell.
DOUBTS = ("fact_untraceable", "memory_plugin", "tools_vary", "prompt_left_to_runtime", "search_failed")
FIXED: Settings = {
    "gateway.http.endpoints.chatCompletions.enabled": True,
    "agents.defaults.heartbeat.every": "0m",
    "cron.enabled": False,
    "hooks.internal.enabled": False,
    # No draw runs a command, so a sandbox needs no container: its backend is a program that does nothing.
    "agents.defaults.sandbox.backend": "ssh",
    "agents.defaults.sandbox.ssh": {"command": "/usr/bin/true", "target": "127.0.0.1"},
}


class Fact(NamedTuple):
    file: str
    phrase: str


@dataclass
class Agent:
    id: str
    workspace: Path
    settings: Settings
    later: Settings  # changed after the index was built
    history: list[str] = field(default_factory=list)  # who changed which file, in order
    facts: list[Fact] = field(default_factory=list)

    @property
    def is_healthy(self) -> bool:
        """Whether it has no more than limits that were chosen."""
        lacks_provider = self.settings.get("SEARCH.provider") == "auto"
        return not (self.later or lacks_provider or re.search("agent.*hand.*agent", " ".join(self.history)))


@dataclass
class Turn:
    """What the model is to call, and what it was given."""

    calls: list[tuple[str, dict[str, str]]]
    prompt: str = ""
    tools: set[str] = field(default_factory=set)
    results: list[str] = field(default_factory=list)


class Model(BaseHTTPRequestHandler):
    """Makes the calls of the current turn. Its embedding of a text says which facts that holds."""

    def __init__(self, game: "Round", *args: Any) -> None:
        self.game = game
        super().__init__(*args)

    def log_message(self, *_: Any) -> None:
        """Keep the terminal for the results."""

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/embeddings"):
            texts = [request["input"]] if isinstance(request["input"], str) else request["input"]
            body = json.dumps({"data": [{"index": n, "embedding": self._embed(text)} for n, text in enumerate(texts)]})
        else:
            message = self._answer(request)
            choice = {
                "index": 0,
                "delta": message,
                "finish_reason": "tool_calls" if "tool_calls" in message else "stop",
            }
            body = f"data: {json.dumps({'id': 'reply', 'choices': [choice]})}\n\ndata: [DONE]\n\n"
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def _embed(self, text: str) -> list[float]:
        held = [float(mark in text) for mark in MARKS]
        return [*held, float(not any(held))]

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """One call at a time: on 2026.7, a search that finds nothing rebuilds the index under any other."""
        turn, messages = self.game.turn, request["messages"]
        if turn.prompt:
            turn.results += [json.dumps(one["content"]) for one in messages if one["role"] == "tool"][-1:]
        else:
            given = (message["content"] for message in messages if message["role"] in ("system", "developer"))
            turn.prompt = json.dumps(list(given), ensure_ascii=False)
            turn.tools = {tool["function"]["name"] for tool in request.get("tools", [])}
        for name, arguments in turn.calls[len(turn.results) :]:
            # 2026.9 offers most tools only through a dispatcher.
            tool, values = (name, arguments) if name in turn.tools else ("tool_call", {"id": name, "args": arguments})
            if tool in turn.tools:
                function = {"name": tool, "arguments": json.dumps(values)}
                call = {"index": 0, "id": f"call{len(messages)}", "type": "function", "function": function}
                return {"role": "assistant", "tool_calls": [call]}
        return {"role": "assistant", "content": "Done."}


class Round:
    def __init__(self, sandbox: Sandbox, seed: int, agents: int, turns: int) -> None:
        self.sandbox, self.rng = sandbox, random.Random(seed)
        self.dialect: Dialect = dialect_of(sandbox.toolchain.version)
        self.turn = Turn([])
        self.shared = self._maybe(0.4, TOOLS) | self._maybe(0.6, WHOLE_INSTALL)
        defaults = self._maybe(0.3, PROMPTS) | self._maybe(0.15, SANDBOXES)
        self.shared |= {f"agents.defaults.{key}": value for key, value in defaults.items()}
        self.agents = [self._agent(f"agent{number}") for number in range(agents)]
        self.turns = turns

    def play(self) -> Iterator[tuple[Agent, str, str, list[str]]]:
        """Each draw: its agent and session, its outcome, and the disagreements."""
        with self._model():
            self._configure(later=False)
            self.sandbox.openclaw("memory", "index", "--force")
            self._configure(later=True)
            for agent in self.agents:
                self._outdate_index(agent)
            with self.sandbox.gateway():
                for agent in self.agents:
                    for session in self.rng.sample(SESSIONS, self.turns):
                        self._change_files(agent)
                        yield agent, session, *self._compare(agent, f"agent:{agent.id}:{session}")

    def _maybe(self, chance: float, choices: tuple[Settings, ...]) -> Settings:
        return self.rng.choice(choices) if self.rng.random() < chance else {}

    def _agent(self, name: str) -> Agent:
        url = self.sandbox.model.url
        remote = {"SEARCH.remote.baseUrl": url, "SEARCH.remote.apiKey": "placeholder", "SEARCH.model": "small"}
        searches: tuple[Settings, ...] = (
            *({"SEARCH.provider": one} | remote for one in ("openai", "openai-compatible", "openai")),
            {"SEARCH.provider": "auto"},  # never `local`, whose plugin a gateway would download
            {"SEARCH.provider": "auto", "SEARCH.store.fts.tokenizer": "trigram"},
            {"SEARCH.enabled": False},
            {"SEARCH.store.fts.tokenizer": "trigram"},
            {"SEARCH.extraPaths": ["papers"]},
            {"SEARCH.sources": ["sessions"], "SEARCH.experimental.sessionMemory": True},
            {"SEARCH.sources": ["memory", "sessions"], "SEARCH.experimental.sessionMemory": True},
            {"agentDir": f"~/folders/{name}"},
        )
        settings = self._maybe(0.4, TOOLS) | self._maybe(0.3, PROMPTS) | self._maybe(0.2, SANDBOXES)
        settings |= self._maybe(0.6, searches)
        later = self._maybe(0.15, searches)
        if "SEARCH.model" in settings:
            later = self._maybe(0.5, ({"SEARCH.remote.baseUrl": f"{url}/moved"}, {"SEARCH.model": "large"}))
        agent = Agent(name, self.sandbox.home / name, settings, later)
        self._furnish(agent)
        return agent

    def _furnish(self, agent: Agent) -> None:
        dated = f"memory/2026-{self.rng.randint(1, 12):02}-15.md"
        sizes = {"MEMORY.md": (200, 200, 2000, 15_000, 30_000), "USER.md": (200, 200, 200, 6000)}
        for name, mark in zip(
            ("MEMORY.md", "USER.md", dated, "memory/errands.md", "papers/soil.md"), MARKS, strict=False
        ):
            size = self.rng.choice(sizes.get(name, (200, 3000)))
            lines = [f"- Row {number} of the seed list is in order." for number in range(size // 40)]
            said = f"- Mind the {mark}." if mark.isascii() else f"- 下周三上午去修理{mark}然后买花盆"
            lines.insert(self.rng.randint(0, len(lines)), said)
            (agent.workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (agent.workspace / name).write_text("\n".join(["# Notes", "", *lines, ""]))
            agent.facts.append(Fact(name, mark))
        self._resize_instructions(agent)

    def _resize_instructions(self, agent: Agent) -> None:
        for name in self.dialect.prompt_files:
            if name not in ("MEMORY.md", "USER.md", "BOOTSTRAP.md"):
                (agent.workspace / name).write_text("Be brief.\n" * self.rng.choice((5, 5, 100, 800, 1900)))

    def _configure(self, *, later: bool) -> None:
        entries: dict[str, dict[str, Any]] = {}
        for agent in self.agents:
            entries[agent.id] = {"workspace": str(agent.workspace)}
            for key, value in (agent.settings | (agent.later if later else {})).items():
                put(entries[agent.id], key.replace("SEARCH", self.dialect.agent_search_key), value)
        with editing_config(self.sandbox) as config:
            for key, value in (FIXED | self.shared).items():
                put(config, key, value)
            if self.dialect.roster_is_map:
                config["agents"]["entries"] = {"main": {"default": True}} | entries
            else:
                config["agents"]["list"] = [{"id": "main"}, *({"id": name} | one for name, one in entries.items())]

    def _outdate_index(self, agent: Agent) -> None:
        chance = self.rng.random()
        if chance < 0.15:
            for path in self.sandbox.agent_database(agent.id).parent.glob("*"):
                path.unlink()
        if 0.1 < chance < 0.25:
            (agent.workspace / "memory/new.md").write_text(f"- Mind the {MARKS[-1]}.\n")
            agent.facts.append(Fact("memory/new.md", MARKS[-1]))

    def _change_files(self, agent: Agent) -> None:
        self._resize_instructions(agent)
        path = agent.workspace / self.rng.choice(("MEMORY.md", "MEMORY.md", "USER.md"))
        for who in self.rng.choice(HISTORIES) if self.rng.random() < 0.15 else ():
            agent.history.append(f"{who} {path.name}")
            text = f"{path.read_text()}- Addition {len(agent.history)}.\n"
            if who == "hand":
                path.write_text(text)
            else:
                self._take_turn(agent.id, f"agent:{agent.id}:main", [("write", {"path": path.name, "content": text})])

    def _compare(self, agent: Agent, key: str) -> tuple[str, list[str]]:
        """`check` is asked before the turn, by its rules, and again after it, with the turn's own report on disk."""
        sought = self.rng.sample(agent.facts, 2)
        asked = [fact for fact in agent.facts if fact in sought or "/" not in fact.file]
        faults, before = self._faults(agent), {fact: self._codes(key, fact) for fact in asked}
        turn = self._take_turn(agent.id, key, [("memory_search", {"query": fact.phrase}) for fact in sought])
        results = dict(zip(sought, turn.results, strict=False))
        wrong = [f"a fault on a healthy draw: {code}" for code in faults if agent.is_healthy]
        is_unsure = False
        for fact, codes in before.items():
            is_loaded, is_found = fact.phrase in turn.prompt, _is_hit(agent, fact, results.get(fact, ""))
            for said in (codes,) if "/" in fact.file else (codes, self._codes(key, fact)):
                if ("fact_loaded" in said) != is_loaded:
                    wrong.append(f"{fact.file}: in the prompt is {is_loaded}, but check said {sorted(said)}")
            if codes.intersection(DOUBTS):
                is_unsure = True
            elif fact in sought and ("fact_searchable" in codes) != is_found:
                answer = results.get(fact, "no such tool").replace("\\", "")[:400]
                wrong.append(f"{fact.file}: found is {is_found}, but check said {sorted(codes)}; search: {answer}")
        if ("save_tools_denied" in codes) != turn.tools.isdisjoint(WRITERS):
            wrong.append(f"the tools were {sorted(turn.tools)}, but check said {sorted(codes)}")
        return "disagreed" if wrong else "cannot tell" if is_unsure else "agreed", wrong

    def _faults(self, agent: Agent) -> list[str]:
        """Of a plain `check`. A file that is too long is a fault by any measure."""
        findings = diagnose(locate(self.sandbox.env, self.sandbox.profile)).findings
        own = (each for each in findings if each.severity == "fault" and each.agent in (None, agent.id))
        return [each.code for each in own if each.code != "memory_over_allowance"]

    def _codes(self, key: str, fact: Fact) -> set[str]:
        findings = diagnose(locate(self.sandbox.env, self.sandbox.profile), session=key, fact=fact.phrase).findings
        return {each.code for each in findings if each.agent == agent_in(key)}

    def _take_turn(self, agent: str, key: str, calls: list[tuple[str, dict[str, str]]]) -> Turn:
        self.turn = Turn(calls)
        if ":cron:" in key or ":subagent:" in key:  # the HTTP interface does not serve these
            done = self.sandbox.openclaw("agent", "--agent", agent, "--session-key", key, "--message", "Go on.")
            answer = done.stdout + done.stderr
        else:
            body = {"model": f"openclaw/{agent}", "messages": [{"role": "user", "content": "Go on."}]}
            headers = {"Authorization": f"Bearer {self.sandbox.gateway_token}", "Content-Type": "application/json"}
            url = f"http://127.0.0.1:{self.sandbox.gateway_port}/v1/chat/completions"
            request = urllib.request.Request(url, json.dumps(body).encode(), headers | {"x-openclaw-session-key": key})
            answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=300).read()
        if not self.turn.prompt:
            raise RuntimeError(f"The turn of {key} never reached the model: {answer}")
        return self.turn

    @contextmanager
    def _model(self) -> Iterator[None]:
        with ThreadingHTTPServer(("127.0.0.1", self.sandbox.model.port), partial(Model, self)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()


def _is_hit(agent: Agent, fact: Fact, result: str) -> bool:
    """By the lines of a hit, as its snippet may end before the fact."""
    lines = (agent.workspace / fact.file).read_text().split("\n")
    number = next(number for number, line in enumerate(lines, 1) if fact.phrase in line)
    return any(hit["path"] == fact.file and hit["startLine"] <= number <= hit["endLine"] for hit in _hits(result))


def _hits(value: Any) -> Iterator[dict[str, Any]]:
    """A tool's result is JSON, at times inside more JSON."""
    if isinstance(value, str):
        yield from _hits(json_of(value))
    elif dig(value, "startLine"):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _hits(part)


def report(game: Round) -> Counter[str]:
    """Play a round, and print each disagreement with what it takes to understand it."""
    outcomes: Counter[str] = Counter()
    for agent, session, outcome, disagreements in game.play():
        outcomes[outcome] += 1
        outcomes["healthy"] += agent.is_healthy
        if disagreements:
            print(f"{agent.id}:{session} {agent.settings} later {agent.later} {agent.history} beside {game.shared}")
            print(*(f"    {line}" for line in disagreements), sep="\n", flush=True)
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=8, help="odd seeds use the older release")
    parser.add_argument("--agents", type=int, default=6, help="in each round")
    parser.add_argument("--turns", type=int, default=7, help="of each agent")
    parser.add_argument("--seed", type=int, default=0, help="of the first round; each later one takes the next")
    options = parser.parse_args()
    total: Counter[str] = Counter()
    for seed in range(options.seed, options.seed + options.rounds):
        version = TESTED[seed % len(TESTED)]
        with tempfile.TemporaryDirectory(prefix="differential-") as folder:
            sandbox = Sandbox.create(obtain(version, print), Path(folder), agents=1)
            try:
                outcomes = report(Round(sandbox, seed, options.agents, options.turns))
            finally:
                sandbox.remove()
        print(f"Seed {seed} on {version}: {dict(outcomes)}", flush=True)
        total += outcomes
    seconds = sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(f"In all: {dict(total)}, in {seconds:.0f} CPU seconds")
    return int(bool(total["disagreed"]))


if __name__ == "__main__":
    sys.exit(main())
