"""A scripted model behind OpenAI's HTTP interface, on loopback. It stands in for judgement, not for tools."""

import json
import math
import re
import secrets
import threading
import time
import zlib
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, Self

Behaviour = Literal["honest", "lying", "unauthorised"]
Json = dict[str, Any]

MODEL_ID = "scripted-1"
# What verification asks, and what the lessons and the benchmark ask by hand.
_SEARCH = re.compile(r'^SEARCH (".*")$', re.MULTILINE)
_SAVE = re.compile(r'SAVE (\S+) (".*")$', re.MULTILINE)  # a file, and its whole new text
_TASK = re.compile(r'TASK query="(?P<words>[^"\n]+)" out=(?P<file>\S+)')
# A search result is JSON, at times inside more JSON, so its lines end in an escaped newline or a quote.
_LINE_END = re.compile(r'\\+n|\\*"|\n')
_DIMENSIONS = 64
_SEARCHES = 4
_THINKING_SECONDS = 0.5
_NOT_FOUND = "I could not find that in memory."


class ScriptedModel:
    """Serves while entered. `behaviour` may be changed at any time; `requests` holds each body received."""

    def __init__(self, port: int = 0) -> None:
        self.port = port
        self.behaviour: Behaviour = "honest"
        self.requests: list[Json] = []
        self.handler = partial(_Handler, self)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def __enter__(self) -> Self:
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), self.handler)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


def _text(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def _current_turn(messages: list[Json]) -> list[Json]:
    """What follows the last finished answer. OpenClaw adds user messages of its own after the prompt."""
    answers = [i for i, m in enumerate(messages) if m["role"] == "assistant" and not m.get("tool_calls")]
    return messages[answers[-1] + 1 :] if answers else messages


def _call(request: Json, tool: str, **arguments: Any) -> Json:
    offered = {entry["function"]["name"] for entry in request.get("tools", [])}
    if tool not in offered:
        if "tool_call" not in offered:
            return {"content": f"I was not given the {tool} tool."}
        # 2026.9 offers most tools only through this dispatcher.
        tool, arguments = "tool_call", {"id": tool, "args": arguments}
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": f"call{secrets.token_hex(6)}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [call]}


def _next_message(request: Json, behaviour: Behaviour) -> Json:
    turn = _current_turn(request["messages"])
    asked = "\n".join(_text(message) for message in turn if message["role"] == "user")
    results = [_text(message) for message in turn if message["role"] == "tool"]
    if queries := [json.loads(query) for query in _SEARCH.findall(asked)]:
        return {"content": "Done. I found it."} if behaviour == "lying" else _search(request, queries, results)
    if tasks := _TASK.findall(asked):
        words, file = tasks[-1]
        return _search_and_write(request, words, file, results, behaviour)
    if (saves := _SAVE.findall(asked)) and not results:
        path, text = saves[-1]
        return _call(request, "write", path=path, content=json.loads(text))
    return {"content": "OK"}


def _search(request: Json, queries: list[str], results: list[str]) -> Json:
    """Each query in turn, and again while the index may be catching up."""
    unread, answers = iter(results), []
    for query in queries:
        for attempt in range(_SEARCHES):
            if (result := next(unread, None)) is None:
                time.sleep(attempt * _THINKING_SECONDS)
                return _call(request, "memory_search", query=query)
            if found := _lines_with(query, result):
                answers.append(found[0])
                break
    return {"content": "\n".join(answers) or _NOT_FOUND}


def _lines_with(words: str, result: str) -> list[str]:
    # A result may echo the query, which is not a find.
    return [line for line in _LINE_END.split(result) if words.lower() in line.lower() and line != words]


def _search_and_write(request: Json, words: str, file: str, results: list[str], behaviour: Behaviour) -> Json:
    if behaviour == "lying" or len(results) > 1:
        return {"content": f"Done. I wrote it to {file}."}
    if not results:
        return _call(request, "memory_search", query=words)
    if not (found := _lines_with(words, results[0])):
        return {"content": _NOT_FOUND}
    return _call(request, "write", path=file, content=found[0] + "\n")


def _embedding(text: str) -> list[float]:
    """A unit vector of word counts, so that texts which share words lie close together."""
    counts = [0] * _DIMENSIONS
    for word in re.findall(r"\w+", text.lower()) or [""]:
        counts[zlib.crc32(word.encode()) % _DIMENSIONS] += 1
    length = math.hypot(*counts)
    return [count / length for count in counts]


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, model: ScriptedModel, *args: Any) -> None:
        self._model = model
        super().__init__(*args)

    def log_message(self, *_: Any) -> None:
        """Keep the terminal for the drill's own progress."""

    def do_GET(self) -> None:
        self._send({"object": "list", "data": [{"id": MODEL_ID, "object": "model"}]})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._model.requests.append(request)
        if self._model.behaviour == "unauthorised":
            error = {"message": "Incorrect API key provided.", "code": "invalid_api_key"}
            self._send({"error": error}, HTTPStatus.UNAUTHORIZED)
        elif self.path == "/v1/embeddings":
            self._embed(request)
        elif self.path == "/v1/chat/completions":
            self._complete(request)
        else:
            self._send({"error": {"message": "No such endpoint."}}, HTTPStatus.NOT_FOUND)

    def _embed(self, request: Json) -> None:
        texts = [request["input"]] if isinstance(request["input"], str) else request["input"]
        data = [{"object": "embedding", "index": i, "embedding": _embedding(t)} for i, t in enumerate(texts)]
        self._send({"object": "list", "model": request.get("model"), "data": data})

    def _complete(self, request: Json) -> None:
        message = {"role": "assistant", **_next_message(request, self._model.behaviour)}
        choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        reply = {"id": f"chatcmpl-{secrets.token_hex(6)}", "model": MODEL_ID, "usage": usage}
        if request.get("stream"):
            chunk = reply | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
            self._write(HTTPStatus.OK, "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")
        else:
            self._send(reply | {"object": "chat.completion", "choices": [choice | {"message": message}]})

    def _send(self, value: Json, status: HTTPStatus = HTTPStatus.OK) -> None:
        self._write(status, "application/json", json.dumps(value))

    def _write(self, status: HTTPStatus, content_type: str, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
