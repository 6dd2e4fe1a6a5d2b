"""OpenTelemetry spans, as the real SDK exports them."""

import json
from collections import Counter

import pytest
from support import traced_flows
from support.temporal import workers
from support.tracing import lineage, spans_of, tracing_env

from flowc.observing.spans import CONTENT_VARIABLE

CALLS = {"execute_tool search": 2, "chat small": 2, "execute_tool check": 1, "execute_tool pay": 1}
TO_A_CLIENT = [
    "invoke_workflow job",
    "invoke_node each",
    "invoke_item each",
    "invoke_workflow study",
    "invoke_node find",
    "execute_tool search",
    "GET",
]


@pytest.fixture
def traced(tmp_path):
    def traced(target="local", *how, **env):
        return spans_of(tmp_path / "spans", target, str(tmp_path / "runs.db"), *how, **env)

    return traced


def named(spans, name):
    return [span for span in spans if span.name == name]


def check_whole(spans):
    assert Counter(span.name for span in spans if span.name in CALLS) == CALLS
    assert len({span.trace for span in spans}) == 1
    assert [lineage(span, spans) for span in named(spans, "GET")] == [TO_A_CLIENT] * 2
    for span in named(spans, "chat small") + named(spans, "execute_tool pay"):
        # ADK has a span of its own for each node, an Agent's too.
        above = [name for name in lineage(span, spans) if name != "invoke_node clerk"]
        assert above[-3:-1] == ["invoke_workflow job", "invoke_agent clerk"]


@pytest.mark.parametrize("target", ["local", "langgraph", "adk", "temporal"])
def test_a_run_and_its_resume_are_one_trace_with_a_span_for_each_call(traced, target, request):
    if target == "temporal":
        request.getfixturevalue("temporal")
    spans = traced(target)
    check_whole(spans)
    runs = [span.attributes for span in named(spans, "invoke_workflow job")]
    assert [run["flowc.status"] for run in runs] == ["paused", "done"]
    assert {run["gen_ai.conversation.id"] for run in runs} == {"t1"}


def test_the_trace_follows_a_run_to_outside_workers(traced, temporal, tmp_path):
    with workers(temporal, f"{traced_flows.__file__}:flow", 1, **tracing_env(tmp_path / "spans")):
        check_whole(traced("temporal", "outside"))


def test_spans_follow_the_conventions_and_hold_no_content(traced):
    spans = traced("local", "deny")
    asking, _ = (span.attributes for span in named(spans, "chat small"))
    assert {key: value for key, value in asking.items() if key.startswith("gen_ai")} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "custom",
        "gen_ai.request.model": "small",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.finish_reasons": ["tool_call"],
        "gen_ai.usage.input_tokens": 7,
        "gen_ai.usage.output_tokens": 2,
    }
    [failed], [denied] = named(spans, "execute_tool check"), named(spans, "execute_tool pay")
    assert failed.status == {"status_code": "ERROR"}
    assert failed.attributes["error.type"] == "ConnectionError"
    assert failed.attributes["gen_ai.tool.call.id"] == "c1"
    assert (denied.attributes["flowc.status"], denied.attributes["flowc.attempts"]) == ("denied", 0)
    assert not any(text in json.dumps(spans) for text in ("tides", "A1", "All done", "sk-hidden"))


def test_content_comes_on_request_and_without_secrets(traced):
    spans = traced(**{CONTENT_VARIABLE: "SPAN_ONLY"})
    [paid], [failed] = named(spans, "execute_tool pay"), named(spans, "execute_tool check")
    assert paid.attributes["gen_ai.tool.call.arguments"] == '{"amount": 4}'
    assert paid.attributes["gen_ai.tool.call.result"] == '"paid 4"'
    assert failed.status["description"] == "ConnectionError: no answer for A1 with **********"
    last = named(spans, "chat small")[-1].attributes
    asked, calling, _, result = json.loads(last["gen_ai.input.messages"])
    assert asked["parts"][0]["content"].startswith("Settle")
    assert [part["name"] for part in calling["parts"]] == ["check", "pay"]
    assert result["parts"] == [{"type": "tool_call_response", "id": "c2", "response": "paid 4"}]
    [reply] = json.loads(last["gen_ai.output.messages"])
    assert reply["parts"] == [{"type": "text", "content": "All done"}]
    assert "sk-hidden" not in json.dumps(spans)


@pytest.mark.parametrize("target", ["local", "adk"])
def test_a_resume_joins_its_callers_trace_and_links_to_the_first(traced, target):
    spans = traced(target, "request")
    first, resumed = named(spans, "invoke_workflow job")
    assert lineage(resumed, spans) == ["POST", "invoke_workflow job"]
    assert [link["context"]["span_id"] for link in resumed.links] == [first.id]
