"""Short ways to build the flows that tests need."""

from flowc import END, Flow


def chain(model, *actions, name="flow", **options):
    """Nodes n0, n1, ... in a row. The options go to each."""
    flow, names = Flow(name, model), [f"n{i}" for i in range(len(actions))]
    for node, action, following in zip(names, actions, [*names[1:], END], strict=True):
        flow.node(node, action, **options)
        flow.edge(node, following)
    return flow


def siblings(model, **actions):
    """A start node, and then these side by side."""
    flow = Flow("flow", model)
    flow.node("start", lambda state: None)
    for name, action in actions.items():
        flow.node(name, action)
    flow.edge("start", list(actions))
    flow.edge(list(actions), END)
    return flow
