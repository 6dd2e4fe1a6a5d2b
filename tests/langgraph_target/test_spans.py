"""OpenTelemetry spans of a graph that is called with no flowc runner."""

from collections import Counter

import pytest
from support.tracing import lineage, spans_of


@pytest.mark.parametrize("how", ["sync", "async"])
def test_a_run_and_its_resumes_are_one_trace(tmp_path, how):
    spans = spans_of(tmp_path / "spans", "langgraph", "", "native", how)
    assert len({span.trace for span in spans}) == 1
    lines = Counter(" > ".join(lineage(span, spans)[-3:]) for span in spans)
    assert lines["invoke_workflow study > invoke_node find > execute_tool search"] == 2
    assert lines["invoke_workflow job > invoke_agent clerk > chat small"] == 2
    assert lines["invoke_workflow job > invoke_agent clerk > execute_tool pay"] == 1
    runs = [span.attributes for span in spans if span.name == "invoke_workflow job"]
    assert [run["flowc.status"] for run in runs][1:] == ["paused", "done"]
    assert {run["gen_ai.conversation.id"] for run in runs} == {"t1"}
