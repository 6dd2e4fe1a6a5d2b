import itertools

from pydantic_graph import GraphBuilder, reduce_list_append

from benchmarks.peers import message


def new():
    return GraphBuilder(state_type=list, input_type=int, output_type=object)


def job(builder, *path):
    """Joins up the stops of `path`, each a node or a list of them, from the start."""
    for source, target in itertools.pairwise([builder.start_node, *path]):
        sources, targets = (stop if isinstance(stop, list) else [stop] for stop in (source, target))
        builder.add(builder.edge_from(*sources).to(*targets))
    graph = builder.build()
    return lambda: graph.run(state=[], inputs=0)


async def count(ctx):
    return ctx.inputs + 1


async def same(ctx):
    return ctx.inputs


def chain(size):
    builder = new()
    steps = [builder.step(count, node_id=f"s{i}") for i in range(size)]
    return job(builder, *steps, builder.end_node)


def cycle(size, body, result):
    builder = new()
    step, last = builder.step(body), builder.step(result)
    again = builder.match(int, matches=lambda n: n < size).to(step)
    builder.add(builder.edge_from(last).to(builder.end_node))
    return job(builder, step, builder.decision().branch(again).branch(builder.match(int).to(last)))


def loop(size):
    return cycle(size, count, same)


def grow(size):
    async def append(ctx):
        ctx.state.append(message(ctx.inputs))
        return ctx.inputs + 1

    async def messages(ctx):
        return ctx.state

    return cycle(size, append, messages)


def in_order(builder):
    async def ordered(ctx):
        return sorted(ctx.inputs)

    return builder.join(reduce_list_append, initial_factory=list), builder.step(ordered)


def wide(size):
    builder = new()

    def branch(i):
        async def body(ctx):
            return i

        return builder.step(body, node_id=f"b{i}")

    return job(builder, [branch(i) for i in range(size)], *in_order(builder), builder.end_node)


def map(size):
    async def items(ctx):
        return list(range(size))

    builder = new()
    split, each, (join, last) = builder.step(items), builder.step(same), in_order(builder)
    builder.add(builder.edge_from(split).map().to(each), builder.edge_from(each).to(join))
    builder.add(builder.edge_from(join).to(last), builder.edge_from(last).to(builder.end_node))
    return job(builder, split)
