"""Compares what `check` says of prompt and search with real turns, on seeded random installs of both releases.

A round is one random config with several agents, served by one gateway. A draw is one turn of one of them, with a
session, file sizes and an edit history of its own. Only the model is scripted. Each draw is stored with the install as
it was before and after the turn, and judged from there, so a changed rule can be judged again without another turn.
"""

import argparse
import json
import os
import random
import re
import resource
import secrets
import shutil
import sys
import tempfile
import threading
import urllib.error
import urllib.request
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import websocket
from pydantic import BaseModel

from runbook_lib.diagnosis import damage, diagnose
from runbook_lib.gate.reasons import Finding
from runbook_lib.openclaw import prompt
from runbook_lib.openclaw.config import dig, put
from runbook_lib.openclaw.databases import json_of, read
from runbook_lib.openclaw.install import Install, locate
from runbook_lib.openclaw.releases import TESTED, Dialect, dialect_of
from runbook_lib.training.faults import editing_config
from runbook_lib.training.sandbox import Sandbox, digest
from runbook_lib.training.toolchain import obtain

Settings = dict[str, Any]  # by dotted key; SEARCH stands for the release's key
State = dict[str, tuple[str, int]]  # by path: the hash of its content, and when it changed

FINISHED = "finished"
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


class Draw(BaseModel):
    key: str
    agent: Agent
    shared: Settings
    sought: list[Fact]
    turn: Turn
    states: tuple[State, State]  # before and after the turn


class Album:
    """The states of one sandbox's home. Each content is stored once."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.home, self.contents = sandbox.home, sandbox.root / "contents"
        self.contents.mkdir(exist_ok=True)
        self.shown: State = {}

    def take(self) -> State:
        state = {}
        for path in self._files():
            with suppress(FileNotFoundError):  # the gateway's passing files
                parts = [path, *path.parent.glob(f"{path.name}-wal")]
                changed, known = max(part.stat().st_ctime_ns for part in parts), self.shown.get(str(path))
                if not path.name.endswith(("-wal", "-shm", "-journal", ".lock.sqlite")):
                    state[str(path)] = known if known and known[1] == changed else (self._keep(path), changed)
        self.shown = state
        return state

    def show(self, state: State) -> None:
        for name in {*(self.shown or map(str, self._files()))} - state.keys():
            os.unlink(name)
        for name, (content, changed) in state.items() - self.shown.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(zlib.decompress((self.contents / content).read_bytes()))
            os.utime(name, ns=(changed, changed))
        self.shown = state

    def _files(self) -> list[Path]:
        paths = (Path(folder, name) for folder, _, names in os.walk(self.home) for name in names)
        return [path for path in paths if path.is_file() and not path.is_symlink()]

    def _keep(self, path: Path) -> str:
        is_database = path.name in ("openclaw.sqlite", "openclaw-agent.sqlite") and path.stat().st_size
        data = read(path, lambda connection: connection.serialize()) if is_database else path.read_bytes()
        if not (kept := self.contents / digest(data)).exists():
            kept.write_bytes(zlib.compress(data, 1))
        return kept.name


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
        self.turn, self.album = Turn([]), Album(sandbox)
        self.shared = self._maybe(0.4, TOOLS) | self._maybe(0.6, WHOLE_INSTALL)
        defaults = self._maybe(0.3, PROMPTS) | self._maybe(0.15, SANDBOXES)
        self.shared |= {f"agents.defaults.{key}": value for key, value in defaults.items()}
        self.agents = [self._agent(f"agent{number}") for number in range(agents)]
        self.turns = turns

    def play(self) -> Iterator[Draw]:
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
                        yield self._draw(agent, f"agent:{agent.id}:{session}")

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

    def _draw(self, agent: Agent, key: str) -> Draw:
        sought, before = self.rng.sample(agent.facts, 2), self.album.take()
        turn = self._take_turn(agent.id, key, [("memory_search", {"query": fact.phrase}) for fact in sought])
        return Draw(
            key=key, agent=agent, shared=self.shared, sought=sought, turn=turn, states=(before, self.album.take())
        )

    def _take_turn(self, agent: str, key: str, calls: list[tuple[str, dict[str, str]]]) -> Turn:
        self.turn = Turn(calls)
        if ":cron:" in key or ":subagent:" in key:  # the HTTP interface does not serve these
            turn = {"agentId": agent, "sessionKey": key, "message": "Go on.", "idempotencyKey": secrets.token_hex(8)}
            answer = _ask_gateway(self.sandbox, "agent", turn)
        else:
            body = {"model": f"openclaw/{agent}", "messages": [{"role": "user", "content": "Go on."}]}
            headers = {"Authorization": f"Bearer {self.sandbox.gateway_token}", "Content-Type": "application/json"}
            url = f"http://127.0.0.1:{self.sandbox.gateway_port}/v1/chat/completions"
            request = urllib.request.Request(url, json.dumps(body).encode(), headers | {"x-openclaw-session-key": key})
            try:
                answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=300).read()
            except urllib.error.HTTPError as refusal:
                answer = refusal.read()
        if not self.turn.prompt:  # as when policy leaves no tool at all
            print(f"OpenClaw refused the turn of {key}: {answer}")
        return self.turn

    @contextmanager
    def _model(self) -> Iterator[None]:
        with ThreadingHTTPServer(("127.0.0.1", self.sandbox.model.port), partial(Model, self)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()


def _ask_gateway(sandbox: Sandbox, method: str, params: Settings) -> Any:
    """As `openclaw agent` does, which would cost more to start than the turn itself."""
    client = {"id": "gateway-client", "mode": "backend", "version": "1", "platform": sys.platform}
    greeting = {"minProtocol": 3, "maxProtocol": 4, "client": client, "role": "operator", "scopes": ["operator.admin"]}
    address = f"ws://127.0.0.1:{sandbox.gateway_port}"
    with closing(websocket.create_connection(address, 300, suppress_origin=True, http_no_proxy=["*"])) as line:
        line.recv()  # the challenge
        for name, values in (("connect", greeting | {"auth": {"token": sandbox.gateway_token}}), (method, params)):
            line.send(json.dumps({"type": "req", "id": name, "method": name, "params": values}))
            frames = map(json.loads, iter(line.recv, ""))
            answer = next(one for one in frames if one.get("id") == name and dig(one, "payload.status") != "accepted")
            if not answer["ok"]:
                break
    return answer


def judge(sandbox: Sandbox, album: Album, draw: Draw) -> tuple[str, list[str]]:
    """The outcome and the disagreements. `check` is asked before the turn, and again with the turn's report on disk."""
    agent, turn = draw.agent, draw.turn
    if not turn.prompt:
        return "refused", []

    def findings(install: Install, **question: Any) -> list[Finding]:
        # A file that was put back has its old time as mtime only: ctime cannot be set.
        changed = os.path.getmtime
        with patch.object(prompt, "last_change", changed), patch.object(damage, "last_change", changed):
            return [each for each in diagnose(install, **question).findings if each.agent in (None, agent.id)]

    def codes(fact: Fact) -> set[str]:
        return {each.code for each in findings(narrowed, session=draw.key, fact=fact.phrase)}

    album.show(draw.states[0])
    install = locate(sandbox.env, sandbox.profile)
    narrowed = replace(install, agents=(install.agent(agent.id),))  # a trace need not examine the others again
    # A file that is too long is a fault by any measure.
    faults = {each.code for each in findings(install) if each.severity == "fault"} - {"memory_over_allowance"}
    wrong = [f"a fault on a healthy draw: {code}" for code in faults if agent.is_healthy]
    before = {fact: codes(fact) for fact in agent.facts if fact in draw.sought or "/" not in fact.file}
    album.show(draw.states[1])
    results, is_unsure = dict(zip(draw.sought, turn.results, strict=False)), False
    # On a busy machine OpenClaw gives up a search after 30 seconds, which shows nothing of what it would have found.
    late = [fact for fact, result in results.items() if "memory_search timed out" in result]
    for fact, said in before.items():
        is_loaded, is_found = fact.phrase in turn.prompt, _is_hit(agent, fact, results.get(fact, ""))
        for each in (said,) if "/" in fact.file else (said, codes(fact)):
            if ("fact_loaded" in each) != is_loaded:
                wrong.append(f"{fact.file}: in the prompt is {is_loaded}, but check said {sorted(each)}")
        if said.intersection(DOUBTS):
            is_unsure = True
        elif fact in draw.sought and fact not in late and ("fact_searchable" in said) != is_found:
            answer = results.get(fact, "no such tool").replace("\\", "")[:400]
            wrong.append(f"{fact.file}: found is {is_found}, but check said {sorted(said)}; search: {answer}")
    # A read-only sandbox takes the tools away too.
    causes = {"save_tools_denied", *(["sandbox_cannot_save"] if turn.tools.isdisjoint(WRITERS) else [])}
    if said.isdisjoint(causes) == turn.tools.isdisjoint(WRITERS):
        wrong.append(f"the tools were {sorted(turn.tools)}, but check said {sorted(said)}")
    return "disagreed" if wrong else "cannot tell" if is_unsure else "timed out" if late else "agreed", wrong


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


def record(root: Path, seed: int, agents: int, turns: int) -> None:
    sandbox = Sandbox.create(obtain(TESTED[seed % len(TESTED)], print), root, agents=1)
    try:
        for number, draw in enumerate(Round(sandbox, seed, agents, turns).play()):
            (root / f"draw-{number:03}.json").write_text(draw.model_dump_json())
    finally:
        shutil.rmtree(sandbox.temp)
    (root / FINISHED).touch()


def report(root: Path) -> Counter[str]:
    """Judge a round, and print each disagreement with what it takes to understand it."""
    sandbox, outcomes = Sandbox(root), Counter[str]()
    album = Album(sandbox)
    for path in sorted(root.glob("draw-*.json")):
        draw = Draw.model_validate_json(path.read_bytes())
        agent, (outcome, disagreements) = draw.agent, judge(sandbox, album, draw)
        outcomes.update({"draws": 1, outcome: 1, "healthy": agent.is_healthy})
        if disagreements:
            print(f"{path.name} {draw.key} {agent.settings} later {agent.later} {agent.history} beside {draw.shared}")
            print(*(f"    {line}" for line in disagreements), sep="\n")
    print(f"{root.name} on {sandbox.toolchain.version}: {dict(outcomes)}", flush=True)
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=8, help="odd seeds use the older release")
    parser.add_argument("--agents", type=int, default=7, help="in each round")
    parser.add_argument("--turns", type=int, default=6, help="of each agent")
    parser.add_argument("--seed", type=int, default=0, help="of the first round; each later one takes the next")
    parser.add_argument("--keep", type=Path, help="a folder for the draws; rounds that it holds are only judged again")
    options = parser.parse_args()
    total: Counter[str] = Counter()
    with tempfile.TemporaryDirectory(prefix="differential-") as passing:
        for seed in range(options.seed, options.seed + options.rounds):
            root = (options.keep or Path(passing)).resolve() / f"seed-{seed}"
            if not (root / FINISHED).exists():
                record(root, seed, options.agents, options.turns)
            total += report(root)
    seconds = sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(f"In all: {dict(total)}, in {seconds:.0f} CPU seconds")
    return int(bool(total["disagreed"]))


if __name__ == "__main__":
    sys.exit(main())
