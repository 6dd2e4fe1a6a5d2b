from itertools import combinations
from xml.etree.ElementTree import fromstring

from pydantic import BaseModel

from flowc import END, Flow
from flowc.drawing.svg import svg

MARKUP = "<script>alert(1)</script> \x00 & 日本語"


class State(BaseModel):
    n: int = 0


def tangled():
    flow = Flow("tangled", State)
    for name in ("plan", "fetch", "poll", "recall"):
        flow.node(name, lambda s: None)
    flow.join("write")
    flow.node("publish", lambda s: None, pause=True, label=MARKUP)
    flow.edge("plan", ["fetch", "recall"])
    flow.edge("fetch", "poll")
    flow.route("poll", str, {"wait": "poll", "ready": "write"}, max_loops=5, loop=["poll"])
    flow.edge("recall", "write")
    exits = {"again": "plan", "ok": "publish", '"<b>': "publish", "drop": END}
    flow.route("write", str, exits, max_loops=3, on_exhausted="publish")
    flow.edge("publish", END)
    return flow.validate()


def groups(kind):
    found = fromstring(svg(tangled())).findall("{*}g")
    return [group for group in found if kind in group.get("class").split()]


def edges(kind):
    return {(g.get("data-from"), g.get("data-to"), g.get("data-label")) for g in groups(kind)}


def test_joins_gates_and_loops_are_marked():
    assert [group.get("data-node") for group in groups("join")] == ["write"]
    assert [group.get("data-node") for group in groups("gate")] == ["publish"]
    assert edges("loop") == {("poll", "poll", "wait"), ("write", "plan", "again")}
    assert edges("exhausted") == {("write", "publish", None)}
    assert len(edges("edge")) == 13


def test_labels_stay_text():
    (gate,) = groups("gate")
    assert gate.find("{*}text").text == MARKUP.replace("\x00", " ")
    assert ("write", "publish", '"<b>') in edges("routed")


def test_no_two_boxes_overlap():
    rectangles = [g.find("{*}rect") for g in groups("node") + groups("edge")]
    sides = ("x", "y", "width", "height")
    boxes = [[float(r.get(side)) for side in sides] for r in rectangles if r is not None]
    assert len(boxes) == 16
    for (x, y, w, h), (x2, y2, w2, h2) in combinations(boxes, 2):
        assert x + w <= x2 or x2 + w2 <= x or y + h <= y2 or y2 + h2 <= y
