import itertools

from burr.core import ApplicationBuilder, Result, action, when
from burr.core.graph import GraphBuilder
from burr.core.parallelism import MapActions, MapStates

from benchmarks.peers import message


@action(reads=["n"], writes=["n"])
async def count(state):
    return state.update(n=state["n"] + 1)


@action(reads=["n", "items"], writes=["n", "items"])
async def append(state):
    return state.append(items=message(state["n"])).update(n=state["n"] + 1)


@action(reads=[], writes=["n"])
async def constant(state, value):
    return state.update(n=value)


def job(actions, transitions, field, persister=None):
    graph = GraphBuilder().with_actions(**actions).with_transitions(*transitions).build()
    names = list(actions)

    async def run():
        builder = ApplicationBuilder().with_graph(graph).with_entrypoint(names[0])
        builder = builder.with_state(n=0, items=[])
        if persister:
            builder = builder.with_state_persister(persister).with_identifiers(partition_key="p")
        *_, state = await (await builder.abuild()).arun(halt_after=names[-1:])
        return state[field]

    return run


def cycle(size, body, field, persister):
    transitions = [("step", "end", when(n=size)), ("step", "step")]
    return job({"step": body, "end": Result(field)}, transitions, field, persister)


def chain(size):
    actions = {f"s{i}": count for i in range(size)}
    return job(actions, itertools.pairwise(actions), "n")


def loop(size, persister=None):
    return cycle(size, count, "n", persister)


def grow(size, persister=None):
    return cycle(size, append, "items", persister)


class Collects:
    """Burr has no parallel edges: a fan-out is one action that runs an application per branch."""

    reads, writes = ["n"], ["items"]

    def is_async(self):
        return True

    async def reduce(self, state, states):
        return state.update(items=[branch["n"] async for branch in states])


def wide(size):
    branches = [constant.bind(value=i) for i in range(size)]

    class Wide(Collects, MapActions):
        def actions(self, state, context, inputs):
            yield from branches

        def state(self, state, inputs):
            return state

    return job({"all": Wide()}, [], "items")


def map(size):
    class Each(Collects, MapStates):
        def action(self, state, inputs):
            return count

        def states(self, state, context, inputs):
            return (state.update(n=i - 1) for i in range(size))

    return job({"all": Each()}, [], "items")
