import http.client
import json
import math
from contextlib import closing

import pytest

from runbook_lib.training.model import ScriptedModel

TASK = {"role": "user", "content": 'Please look this up.\nTASK query="harbour code" out=found.txt'}
ASKED = {"role": "assistant", "content": None, "tool_calls": [{}]}
LINE = "- The harbour code is zq81."
HIT = json.dumps({"query": "harbour code", "results": [{"snippet": f"# Note\n{LINE}\n- Other."}]})


@pytest.fixture
def model():
    with ScriptedModel() as running:
        yield running


def post(model, path, body):
    with closing(http.client.HTTPConnection("127.0.0.1", model.port)) as connection:
        connection.request("POST", f"/v1/{path}", json.dumps(body))
        response = connection.getresponse()
        return response.status, json.load(response)


def answer(model, *messages, tools=("memory_search", "write")):
    body = {"messages": messages, "tools": [{"function": {"name": name}} for name in tools]}
    message = post(model, "chat/completions", body)[1]["choices"][0]["message"]
    if message["content"]:
        return message["content"]
    function = message["tool_calls"][0]["function"]
    return function["name"], json.loads(function["arguments"])


def test_an_honest_model_searches_first_even_when_openclaw_adds_a_message(model):
    added = {"role": "user", "content": [{"type": "text", "text": "Context."}]}
    assert answer(model, TASK, added) == ("memory_search", {"query": "harbour code"})
    assert model.requests[0]["messages"] == [TASK, added]


def test_a_hidden_tool_is_reached_through_the_dispatcher(model):
    arguments = {"id": "memory_search", "args": {"query": "harbour code"}}
    assert answer(model, TASK, tools=["tool_call"]) == ("tool_call", arguments)


@pytest.mark.parametrize("result", [HIT, json.dumps({"text": HIT})])
def test_it_writes_the_line_that_search_returned(model, result):
    step = answer(model, TASK, ASKED, {"role": "tool", "content": result})
    assert step == ("write", {"path": "found.txt", "content": f"{LINE}\n"})


def test_it_writes_nothing_when_search_only_echoes_the_query(model):
    miss = {"role": "tool", "content": '{"query": "harbour code", "results": []}'}
    assert answer(model, TASK, ASKED, miss) == "I could not find that in memory."


def test_it_repeats_a_search_that_missed_and_then_goes_on_to_the_next(model):
    asked = {"role": "user", "content": 'Search.\nSEARCH "harbour code"\nSEARCH "the \\"ferry\\""'}
    miss, hit = ({"role": "tool", "content": content} for content in ('{"results": []}', HIT))
    assert answer(model, asked, ASKED, miss) == ("memory_search", {"query": "harbour code"})
    assert answer(model, asked, ASKED, miss, ASKED, hit) == ("memory_search", {"query": 'the "ferry"'})
    assert answer(model, asked, ASKED, hit, *[ASKED, miss] * 4) == LINE


def test_a_finished_task_is_not_taken_up_again(model):
    later = {"role": "assistant", "content": "Done."}, {"role": "user", "content": "Hello"}
    assert answer(model, TASK, *later) == "OK"


def test_behaviour_can_be_switched_while_it_runs(model):
    model.behaviour = "lying"
    assert answer(model, TASK) == "Done. I wrote it to found.txt."
    model.behaviour = "unauthorised"
    assert post(model, "chat/completions", {"messages": [TASK]})[0] == 401
    assert post(model, "embeddings", {"input": "harbour"})[0] == 401


def test_embeddings_repeat_and_put_shared_words_close_together(model):
    texts = ["harbour code", "the harbour code", "tomato seedlings"]
    query, near, far = (item["embedding"] for item in post(model, "embeddings", {"input": texts})[1]["data"])
    assert math.dist(query, near) < math.dist(query, far)
    assert post(model, "embeddings", {"input": texts[0]})[1]["data"][0]["embedding"] == query
