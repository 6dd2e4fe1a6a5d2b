import asyncio

import pytest


@pytest.fixture(params=["invoke", "ainvoke"])
def call(request):
    """Calls a graph from a sync test, in each of LangGraph's two ways."""
    if request.param == "invoke":
        return lambda graph, *args, **kwargs: graph.invoke(*args, **kwargs)
    return lambda graph, *args, **kwargs: asyncio.run(graph.ainvoke(*args, **kwargs))
