from xml.etree import ElementTree

from pydantic import BaseModel

from flowc import END, Flow, SubFlow
from flowc.drawing.mermaid import to_mermaid


class State(BaseModel):
    n: int = 0


def test_draw_prints_only_the_diagram(flowc):
    flowc.write("flows.py", flowc.read("flows.py") + "print('on import')")
    assert flowc("draw", "flows.py:gated").out.splitlines() == [
        "flowchart TD",
        '    start(["start"])',
        '    n_add["add"]',
        '    n_send[/"send<br/>(gate)"/]',
        '    stop(["end"])',
        "    start --> n_add",
        "    n_add --> n_send",
        "    n_send --> stop",
    ]


def test_svg(flowc):
    picture = ElementTree.fromstring(flowc("draw", "flows.py:gated", "--format", "svg").out)
    assert {"add", "send"} <= {element.get("data-node") for element in picture.iter()}


def test_loops_sub_flows_and_awkward_text():
    child = Flow("child", State)
    child.node("end", lambda s: None, label='say "hi"\n<b>#1')
    child.edge("end", END)
    flow = Flow("parent", State)
    flow.node("class", SubFlow(child, input=lambda s: {}, output=lambda s: {}))
    flow.route("class", lambda s: "", {"a|b": "class", "": END}, max_loops=2, on_exhausted=END)
    lines = [line.strip() for line in to_mermaid(flow.validate()).splitlines()]
    assert lines[4:] == [
        "start --> n_class",
        'n_class ==>|"a#124;b (max 2)"| n_class',
        "n_class -.-> stop",
        'n_class -.->|"exhausted"| stop',
        'subgraph flow1["child"]',
        'start1(["start"])',
        'n1_end["say #34;hi#34; #60;b#62;#35;1"]',
        'stop1(["end"])',
        "start1 --> n1_end",
        "n1_end --> stop1",
        "end",
        "n_class -.- flow1",
    ]
