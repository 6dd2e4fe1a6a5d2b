"""What the builder says to habits from other libraries."""

import pytest
from pydantic import BaseModel

from flowc import END, Flow, FlowDefinitionError


class State(BaseModel):
    n: int = 0


def first(state):
    return None


@pytest.mark.parametrize(
    ("source", "fix"),
    [("START", "starts at the first node"), ("__start__", "needs no edge"), (first, "as text")],
)
def test_an_edge_from_something_other_than_a_node(source, fix):
    flow = Flow("habits", State)
    flow.node(first)
    flow.edge("first", END)
    flow.edge(source, "first")
    with pytest.raises(FlowDefinitionError) as caught:
        flow.validate()
    (problem,) = caught.value.problems
    assert problem.code == "unknown-node"
    assert fix in problem.fix


@pytest.mark.parametrize(
    ("method", "fix"), [("add_node", "flow.node"), ("run", "FlowRunner"), ("nod", "no 'nod'")]
)
def test_another_librarys_method_names_ours(method, fix):
    with pytest.raises(AttributeError, match=fix):
        getattr(Flow("habits", State), method)
