"""Compiled flows beside hand-written twins, as the clients of `langgraph dev` see them."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client
from support import program, twin_flows
from support.langgraph_server import dev_server
from support.npm import npm_install

from flowc.compiler import generate, write_project
from flowc.loading import Origin

TESTS = Path(__file__).parents[1]
FLOWS = ["chat", "research", "pipeline"]
APPROVE = {"resume": {"decisions": [{"type": "approve"}]}}
ORDER = {"item": "tea", "count": 2}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    project, graphs = tmp_path_factory.mktemp("twins") / "project", {}
    for name in FLOWS:
        flow, origin = getattr(twin_flows, name), Origin(name, Path(twin_flows.__file__))
        write_project(
            generate(flow.validate(), "langgraph", origin, project / name), project / name
        )
        export = json.loads((project / name / "langgraph.json").read_text())["graphs"][name]
        export = export if isinstance(export, dict) else {"path": export}
        graphs[name] = export | {"path": f"./{name}/{export['path'].removeprefix('./')}"}
        graphs[f"{name}_twin"] = f"support.langgraph_twins:{name}"
    config = {"dependencies": [".", str(TESTS)], "graphs": graphs}
    (project / "langgraph.json").write_text(json.dumps(config))
    with dev_server(project) as client:
        yield str(client.base_url)


class Client:
    """A thread with one graph."""

    def __init__(self, sdk, graph):
        self.sdk, self.graph, self.thread = (
            sdk,
            graph,
            sdk.threads.create(graph_id=graph)["thread_id"],
        )
        (self.assistant,) = sdk.assistants.search(graph_id=graph)
        self.id = self.assistant["assistant_id"]

    def stream(self, mode, **body):
        parts = self.sdk.runs.stream(self.thread, self.graph, stream_mode=mode, **body)
        events = [(part.event, part.data) for part in parts if part.event != "metadata"]
        assert not [data for event, data in events if event == "error"]
        return events

    def wait(self, **body):
        return self.sdk.runs.wait(self.thread, self.graph, **body)

    def state(self):
        return self.sdk.threads.get_state(self.thread, subgraphs=True)


@pytest.fixture
def both(url):
    """What a function sees of a compiled flow, which must be what it sees of the twin."""
    with get_sync_client(url=url, api_key=None) as sdk:

        def both(name, look):
            seen = look(Client(sdk, name))
            assert seen == look(Client(sdk, f"{name}_twin"))
            return seen

        both.compiled = lambda name: Client(sdk, name)
        yield both


def human(text):
    return {"messages": [{"type": "human", "content": text}]}


def essence(message):
    calls = [(call["id"], call["name"], call["args"]) for call in message.get("tool_calls", ())]
    answers = (message["tool_call_id"], message["name"]) if message["type"] == "tool" else None
    return message["type"], message["content"], calls, answers


def test_a_chat_streams_its_messages_under_the_ids_that_they_keep(both):
    def look(client):
        turns = [{"input": human("hello there")}, {"input": human("refund me")}]
        streamed = [
            message
            for turn in [*turns, {"command": APPROVE}]
            for _, (message, _) in client.stream("messages-tuple", **turn)
        ]
        kept = client.state()["values"]["messages"]
        ids = [message["id"] for message in kept]
        pieces = [(ids.index(m["id"]), essence(m), m.get("usage_metadata")) for m in streamed]
        return pieces, list(map(essence, kept))

    pieces, kept = both("chat", look)
    assert [text for at, (_, text, *_), _ in pieces if at == 1] == [
        *("You ", "said ", "hello ", "there", "")
    ]
    assert [kind for kind, *_ in kept] == ["human", "ai", "human", *["ai", "tool"] * 2, "ai"]


def test_the_other_form_of_the_message_stream(both):
    def look(client):
        events = client.stream("messages", input=human("refund me"))
        return [(event, [*map(essence, data)]) for event, data in events if "meta" not in event]

    assert {event for event, _ in both("chat", look)} == {"messages/partial", "messages/complete"}


@pytest.mark.parametrize(
    ("decision", "result"),
    [
        ({"type": "approve"}, "refunded 40 for A1"),
        (
            {
                "type": "edit",
                "edited_action": {"name": "refund", "args": {"order": "A1", "amount": 5}},
            },
            "refunded 5 for A1",
        ),
        ({"type": "reject", "message": "Too late"}, "Too late"),
    ],
)
def test_an_approval_shows_the_turn_so_far_and_takes_decisions(both, decision, result):
    def look(client):
        paused = client.wait(input=human("refund me"))
        (pause,) = client.state()["interrupts"]
        assert client.state()["values"]["messages"] == paused["messages"]
        asked = [(each["name"], each["args"]) for each in pause["value"]["action_requests"]]
        done = client.wait(command={"resume": {pause["id"]: {"decisions": [decision]}}})
        assert done["messages"][:4] == paused["messages"]
        assert result in done["messages"][4]["content"]
        return asked, pause["value"]["review_configs"], list(map(essence, paused["messages"]))

    asked, _, shown = both("chat", look)
    assert (asked, len(shown)) == ([("refund", {"order": "A1", "amount": 40})], 4)


def test_the_javascript_sdk_shows_the_same_screens(url, tmp_path):
    packages = ["@langchain/langgraph-sdk@1.18.3", "@langchain/core@1.5.7"]
    (tmp_path / "node_modules").symlink_to(
        npm_install("langgraph-1.18.3", *packages) / "node_modules"
    )
    script = shutil.copy(Path(__file__).with_name("chat_client.mjs"), tmp_path)

    def look(graph):
        command = [program("node"), script, url, graph]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    seen = look("chat")
    assert seen == look("chat_twin")
    assert [[0, "human", "hello there", []], [1, "ai", "You said ", []]] in seen["screens"]
    assert [message[0] for message in seen["screens"][-1]] == list(range(8))
    assert seen["results"] == [["look_up", "A1 cost 40"], ["refund", "refunded 40 for A1"]]


def test_mapped_sub_flows_stream_as_subgraphs(both):
    def look(client):
        modes, streams = ["updates", "values", "messages-tuple"], {}
        for event, data in client.stream(modes, input={"question": "tea"}, stream_subgraphs=True):
            mode, _, namespace = event.partition("|")
            if mode == "messages":
                data = data[0]["content"], data[1]["langgraph_node"]
            elif mode == "values":  # LangGraph leaves out a field that has only its default
                data = {name: value for name, value in data.items() if value}
            if namespace:
                assert namespace.startswith("study:")
                streams.setdefault(namespace, []).append((mode, data))
        return sorted(streams.values(), key=str)

    history, _ = both("research", look)
    assert ("updates", {"find": {"found": "facts on tea history"}}) in history
    assert ("messages", ("short: ", "summarise")) in history


@pytest.mark.parametrize("name", ["research", "pipeline"])
def test_the_forms_and_the_drawing(both, name):
    def look(client):
        schemas = client.sdk.assistants.get_schemas(client.id)
        forms = [schemas[f"{kind}_schema"] for kind in ("input", "output")]
        drawing = client.sdk.assistants.get_graph(client.id, xray=True)
        return (
            [(form["properties"], form.get("required")) for form in forms],
            {node["id"] for node in drawing["nodes"]},
            {(edge["source"], edge["target"]) for edge in drawing["edges"]},
            list(client.sdk.assistants.get_subgraphs(client.id)),
        )

    _, nodes, _, subgraphs = both(name, look)
    assert ("study:find" in nodes, subgraphs) == (
        (True, ["study"]) if name == "research" else (False, [])
    )


def test_a_chats_form_is_that_of_messages(both):
    def look(client):
        form = client.sdk.assistants.get_schemas(client.id)["input_schema"]
        return {"AIMessage", "HumanMessage", "ToolMessage"} <= form["$defs"].keys()

    assert both("chat", look)
    assert both.compiled("chat").assistant["description"] == "Helps with orders."


def test_only_outputs_are_returned(both):
    report = "In short: facts on tea history\nIn short: facts on tea today"
    assert both("research", lambda c: c.wait(input={"question": "tea"})) == {"report": report}


def test_a_pipeline_streams_each_nodes_own_writes(both):
    def look(client):
        events = client.stream("updates", input=ORDER)
        events += client.stream("updates", command={"resume": {"approve": True}})
        updates = [list(data) if "__interrupt__" in data else data for _, data in events]
        return [updates[0], *sorted(updates[1:3], key=str), *updates[3:]]

    assert both("pipeline", look) == [
        {"price": {"total": 10}},
        {"fraud": {"checks": ["no fraud"]}},
        {"stock": {"checks": ["in stock"]}},
        ["__interrupt__"],
        {"pay": {"receipt": "paid 10 for tea"}},
    ]


def test_the_state_is_updated_at_a_pause_and_for_a_fork(both):
    def look(client):
        threads, yes = client.sdk.threads, {"resume": {"approve": True}}
        client.wait(input=ORDER)
        threads.update_state(client.thread, {"total": 7}, as_node="stock")
        edited = client.wait(command=yes)
        history = threads.get_history(client.thread, limit=99)
        (first,) = [state for state in history if state["next"] == ["price"]]
        fork = threads.update_state(client.thread, {"count": 3}, checkpoint=first["checkpoint"])
        client.wait(checkpoint=fork["checkpoint"])
        return edited["receipt"], client.wait(command=yes)

    edited, forked = both("pipeline", look)
    assert edited == "paid 7 for tea"
    assert forked == {"total": 15, "checks": ["no fraud", "in stock"], "receipt": "paid 15 for tea"}


def test_an_updated_pause_still_shows_its_request(both):
    client = both.compiled("pipeline")
    client.wait(input=ORDER)
    client.sdk.threads.update_state(client.thread, {"total": 7})
    (pause,) = client.state()["interrupts"]
    assert pause["value"]["requests"][0]["payload"] == {"total": 7}
    assert client.sdk.threads.get(client.thread)["status"] == "interrupted"
    done = client.wait(command={"resume": {pause["id"]: {"approve": True}}})
    assert done["receipt"] == "paid 7 for tea"


def test_a_chat_is_seeded_and_a_message_is_removed(both):
    def look(client):
        threads = client.sdk.threads
        threads.update_state(client.thread, human("earlier"), as_node="__start__")
        *_, answer = client.wait(input=human("hello"))["messages"]
        removal = {"type": "remove", "id": answer["id"], "content": ""}
        threads.update_state(client.thread, {"messages": [removal]})
        return [message["content"] for message in client.wait(input=human("again"))["messages"]]

    assert both("chat", look) == ["earlier", "hello", "again", "You said again"]
