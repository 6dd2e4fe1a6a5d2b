"""Three compiled flows beside twins that are written by hand, as ADK's real clients see them."""

import json
import re
import subprocess
from collections import Counter
from contextlib import asynccontextmanager
from uuid import uuid4

import httpx2
import pytest
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.models import LlmResponse
from google.adk.plugins import BasePlugin
from google.genai import types
from playwright.async_api import expect
from support import adk_twins, program, twin_flows
from support.adk_flows import Chat, agent, fields_in
from support.adk_servers import adk_env, serving
from support.browser import page  # noqa: F401

from flowc.compiler import generate, write_project
from flowc.loading import load_flow

pytestmark = pytest.mark.filterwarnings(r"ignore:\[EXPERIMENTAL\]")
MESSAGES = {"chat": "refund please", "research": "tea", "pipeline": '{"item": "tea", "count": 2}'}
REPORT = "In short: facts on tea history\nIn short: facts on tea today"
RECEIPT = {"total": 10, "checks": ["no fraud", "in stock"], "receipt": "paid 10 for tea"}
APPROVALS = {
    "adk_request_input": {"approve": True},
    "adk_request_confirmation": {"confirmed": True},
}
every_flow = pytest.mark.parametrize("name", MESSAGES)


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins") / "agents"
    for name in MESSAGES:
        graph, origin = load_flow(f"{twin_flows.__file__}:{name}")
        write_project(generate(graph, "adk", origin, folder), folder)
        (twin := folder / f"{name}_twin").mkdir()
        (twin / "__init__.py").write_text("from . import agent")
        (twin / "agent.py").write_text(f"from support.adk_twins import {name} as root_agent")
    return folder


@pytest.fixture(scope="module")
def web(agents):
    """`adk web`, which has all the routes of `adk api_server`. Its spans stay in its memory."""
    with serving(agents, command="web", OTEL_SDK_DISABLED="false") as client:
        yield client


def both(name):
    return agent(getattr(twin_flows, name)), getattr(adk_twins, name)


# /run_sse


class Session:
    def __init__(self, web, app):
        self.web, self.events = web, []
        self.path = f"/apps/{app}/users/u/sessions/{(id := uuid4().hex)}"
        self.where = {"appName": app, "userId": "u", "sessionId": id}
        web.post(self.path).raise_for_status()

    def post(self, route, part):
        message = {"newMessage": {"role": "user", "parts": [part]}, "streaming": True}
        return self.web.post(route, json=self.where | message)

    def send(self, part):
        lines = self.post("/run_sse", part).raise_for_status().text.splitlines()
        self.events += [json.loads(line.removeprefix("data: ")) for line in lines if line]
        return self

    def approval(self):
        call = [call for call in self.parts("functionCall") if call["name"] in APPROVALS][-1]
        reply = {"id": call["id"], "name": call["name"], "response": APPROVALS[call["name"]]}
        return {"functionResponse": reply}

    def parts(self, kind, *, partial=False):
        events = (event for event in self.events if event.get("partial", False) == partial)
        parts = (part for event in events for part in event.get("content", {}).get("parts", ()))
        return [part[kind] for part in parts if kind in part]

    def replies(self):
        """Each reply of a model, with who gave it and what it used."""
        return sorted(
            (e["author"], e["modelVersion"], e["finishReason"], str(e["usageMetadata"]))
            for e in self.events
            if "usageMetadata" in e
        )

    def nodes(self):
        paths = {re.sub(r"@\d+", "", event["nodeInfo"]["path"]) for event in self.events}
        return {path for path in paths if not re.search("/_|join|merge", path)}

    def state(self):
        return fields_in(self.web.get(self.path).json()["state"])


def played(web, name):
    sessions = [Session(web, f"{name}_{kind}") for kind in ("agent", "twin")]
    for session in sessions:
        session.send({"text": MESSAGES[name]})
        if name != "research":
            session.send(session.approval())
    return sessions


def test_a_chat_streams_the_same_calls_text_and_usage(web):
    def seen(session):
        calls = [(call["name"], call["args"]) for call in session.parts("functionCall")]
        confirmed = [args["originalFunctionCall"] for name, args in calls if name in APPROVALS]
        results = [(each["name"], each["response"]) for each in session.parts("functionResponse")]
        return {
            "calls": [call for call in calls if call[0] not in APPROVALS],
            "confirmed": [(call["name"], call["args"]) for call in confirmed],
            "results": [result for result in results if "error" not in result[1]],
            "pieces": session.parts("text", partial=True),
            "said": session.parts("text"),
            "replies": session.replies(),
            "outputs": [event["output"] for event in session.events if "output" in event],
        }

    ours, twin = (seen(session.send({"text": "thanks"})) for session in played(web, "chat"))
    assert ours == twin
    assert ours["said"] == ["Done: refunded 40 for A1", "You said thanks"]
    assert ([name for name, _ in ours["calls"]], len(ours["replies"])) == (["look_up", "refund"], 4)


def test_research_streams_the_same_nested_nodes_and_reply(web):
    def seen(session):
        last, pieces = session.events[-1], Counter(session.parts("text", partial=True))
        said = sorted(session.parts("text"))
        return session.nodes(), session.replies(), pieces, said, last["output"], session.state()

    ours, twin = played(web, "research")
    assert seen(ours) == seen(twin)
    assert "research/study/study/summarise" in ours.nodes()
    assert (ours.parts("text")[-1], ours.state()) == (REPORT, {"report": REPORT})


def test_a_pipeline_streams_the_same_nodes_state_and_output(web):
    def seen(session):
        deltas = [event["actions"]["stateDelta"].items() for event in session.events]
        written = [(k, v) for delta in deltas for k, v in delta if k in RECEIPT and v]
        return session.nodes(), written, session.events[-1]["output"]

    ours, twin = played(web, "pipeline")
    assert seen(ours) == seen(twin)
    assert seen(ours)[1:] == ([*RECEIPT.items()], RECEIPT)


def test_no_client_is_shown_a_field_that_is_no_output(web):
    session = Session(web, "research_agent").send({"text": "tea"})
    shown = json.dumps(session.events) + web.get(session.path).text
    assert REPORT.split("\n")[0] in shown and "summaries" not in shown


@pytest.mark.parametrize("name", ["chat", "pipeline"])
def test_text_during_a_pause_and_a_second_approval_get_replies(web, name):
    session = Session(web, f"{name}_agent").send({"text": MESSAGES[name]})
    approval = session.approval()
    (waits,) = session.post("/run", {"text": "yes"}).raise_for_status().json()
    assert "waits for an answer: Approve" in waits["content"]["parts"][0]["text"]
    assert "errorCode" not in session.send(approval).events[-1]
    (again,) = session.post("/run", approval).raise_for_status().json()
    assert "already answered" in again["content"]["parts"][0]["text"]


def test_invalid_input_is_the_clients_error(web):
    refused = Session(web, "pipeline_agent").post("/run", {"text": '{"item": "tea"}'})
    assert refused.status_code == 422
    assert "count: Field required" in refused.json()["detail"]


def test_a_trace_has_the_same_nodes_and_one_span_for_each_call(web):
    def traced(session):
        where = session.where
        spans = web.get(f"/dev/apps/{where['appName']}/debug/trace/session/{where['sessionId']}")
        names = Counter(span["name"] for span in spans.json())
        assert len({span["trace_id"] for span in spans.json()}) == 1
        calls = names["chat writer"] + names["generate_content writer"]
        kept = "invoke_workflow study", "invoke_node find", "invoke_node write"
        return [calls, *(names[name] for name in kept)], names["execute_tool search"]

    ours, twin = map(traced, played(web, "research"))
    assert ours == (twin[0], 2) == ([2, 2, 2, 1], 2)  # ADK's own tool node has no such span


# A plugin


class Watching(BasePlugin):
    """Notes each callback, and answers in the place of the one that it `blocks`."""

    def __init__(self, blocks=None):
        super().__init__("watching")
        self.seen, self.blocks = [], blocks

    async def before_model_callback(self, *, callback_context, llm_request):
        parts = [part for content in llm_request.contents for part in content.parts]
        said = [p.text or (p.function_call or p.function_response).name for p in parts]
        tools = list(llm_request.tools_dict)
        self.seen.append(("model", callback_context.agent_name, llm_request.model, said, tools))
        return self.saying("Blocked") if self.blocks == "model" else None

    async def after_model_callback(self, *, callback_context, llm_response):
        (part,), usage = llm_response.content.parts, llm_response.usage_metadata
        said = part.text or part.function_call.name
        self.seen.append(("reply", said, bool(llm_response.partial), usage))
        return self.saying("Replaced") if self.blocks == "reply" else None

    async def before_tool_callback(self, *, tool, tool_args, tool_context):
        self.seen.append(("tool", tool.name, tool.description, dict(tool_args)))
        return {"result": "blocked"} if self.blocks == "tool" else None

    async def after_tool_callback(self, *, tool, tool_args, tool_context, result):
        if "requires confirmation" not in str(result):
            self.seen.append(("result", tool.name, result))
            return {"result": "replaced"} if self.blocks == "result" else None

    def saying(self, said):
        return LlmResponse(content=types.ModelContent(said))


async def watched(workflow, name, blocks=None, **config):
    chat = Chat(workflow, plugins=[plugin := Watching(blocks)])
    await chat.send(MESSAGES[name], run_config=RunConfig(**config))
    calls = (call for event in chat.events for call in event.get_function_calls())
    for call in [call for call in calls if call.name in APPROVALS]:
        reply = types.FunctionResponse(id=call.id, name=call.name, response=APPROVALS[call.name])
        await chat.turn(types.Part(function_response=reply), run_config=RunConfig(**config))
    return plugin.seen, chat


@every_flow
@pytest.mark.parametrize("mode", [StreamingMode.NONE, StreamingMode.SSE])
async def test_a_plugin_gets_the_same_callbacks(name, mode):
    ours, twin = [(await watched(each, name, streaming_mode=mode))[0] for each in both(name)]
    assert ours == twin if name == "chat" else sorted(ours, key=str) == sorted(twin, key=str)
    assert len([each for each in ours if each[0] == "result"]) == (0 if name == "pipeline" else 2)


@pytest.mark.parametrize(
    ("blocks", "reply"),
    [
        ("model", "Blocked"),
        ("reply", "Replaced"),
        ("tool", "Done: blocked"),
        ("result", "Done: replaced"),
    ],
)
async def test_a_plugin_blocks_or_replaces_a_call_alike(blocks, reply):
    assert [(await watched(each, "chat", blocks))[1].reply for each in both("chat")] == [reply] * 2


@pytest.mark.parametrize("name", ["chat", "research"])
async def test_max_llm_calls_stops_both(name):
    for workflow in both(name):
        with pytest.raises(Exception, match="Max number of llm calls limit of `1` exceeded"):
            await watched(workflow, name, max_llm_calls=1)


# adk eval

TRAJECTORIES = {
    "chat": [("look_up", {"order": "A1"}), ("refund", {"order": "A1", "amount": 40})],
    "research": [("search", {"topic": "tea history"}), ("search", {"topic": "tea today"})],
    "pipeline": [("adk_request_input", {})],
}
#: `adk eval` imports these for other metrics. Two are Google Cloud's clients, and all are large.
UNUSED = {
    "agentplatform": "",
    "vertexai": "",
    "pandas": "",
    "rouge_score": "from types import SimpleNamespace as Of\n"
    "rouge_scorer, tokenizers = Of(), Of(Tokenizer=object)",
}


def scores(folder, tmp_path, name, trajectory):
    """The trajectory's score, and the score of one that has a call too many."""

    def case(id, calls):
        turn = {"user_content": {"role": "user", "parts": [{"text": MESSAGES[name]}]}}
        uses = [{"name": tool, "args": args} for tool, args in calls]
        return {"eval_id": id, "conversation": [turn | {"intermediate_data": {"tool_uses": uses}}]}

    cases = [case("right", trajectory), case("wrong", [*trajectory, ("more", {})])]
    (tmp_path / "cases.json").write_text(json.dumps({"eval_set_id": "set", "eval_cases": cases}))
    # A gate's arguments have its id, which each side chooses for itself.
    criterion = {"threshold": 1.0, "match_type": "EXACT", "ignore_args": name == "pipeline"}
    config = {"criteria": {"tool_trajectory_avg_score": criterion}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    for module, text in UNUSED.items():
        (tmp_path / f"{module}.py").write_text(text)
    command = [program("adk"), "eval", folder, "cases.json", "--config_file_path", "config.json"]
    env = adk_env(tmp_path, tmp_path)
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    files = list(folder.glob(".adk/eval_history/*.json"))
    assert files, done.stdout + done.stderr
    results = [each for file in files for each in json.loads(file.read_text())["eval_case_results"]]
    return {each["eval_id"]: each["overall_eval_metric_results"][0]["score"] for each in results}


@every_flow
@pytest.mark.parametrize("kind", ["agent", "twin"])
def test_adk_eval_scores_the_trajectory(agents, tmp_path, name, kind):
    # ADK's own tool node calls without an event, so `adk eval` does not see the twin's searches.
    trajectory = [] if (name, kind) == ("research", "twin") else TRAJECTORIES[name]
    found = scores(agents / f"{name}_{kind}", tmp_path, name, trajectory)
    assert found == {"right": 1.0, "wrong": 0.0}


# to_a2a


@asynccontextmanager
async def a2a_client(workflow):
    app = to_a2a(workflow, host="127.0.0.1")
    options = {"base_url": "http://127.0.0.1", "headers": {"A2A-Version": "1.0"}}
    async with (
        app.router.lifespan_context(app),
        httpx2.AsyncClient(transport=httpx2.ASGITransport(app), **options) as client,
    ):
        yield client


async def a2a_task(client, part, **where):
    message = {"messageId": uuid4().hex, "role": "ROLE_USER", "parts": [part], **where}
    request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    return (await client.post("/", json=request)).json()["result"]["task"]


async def a2a_outcome(workflow, name):
    async with a2a_client(workflow) as client:
        card = (await client.get("/.well-known/agent-card.json")).json()
        task = await a2a_task(client, {"text": MESSAGES[name]})
        states = [task["status"]["state"]]
        if states == ["TASK_STATE_INPUT_REQUIRED"]:
            call = task["status"]["message"]["parts"][-1]["data"]
            reply = {"id": call["id"], "name": call["name"], "response": APPROVALS[call["name"]]}
            part = {"data": reply, "metadata": {"adk_type": "function_response"}}
            task = await a2a_task(client, part, taskId=task["id"], contextId=task["contextId"])
            states.append(task["status"]["state"])
    said = [part.get("text") for each in task.get("artifacts", ()) for part in each["parts"]]
    return card["description"], states, said


@pytest.mark.parametrize(
    ("name", "said"),
    [("chat", "Done: refunded 40 for A1"), ("research", REPORT), ("pipeline", json.dumps(RECEIPT))],
)
async def test_to_a2a_gives_the_same_card_states_and_artifact(name, said):
    ours, twin = [await a2a_outcome(workflow, name) for workflow in both(name)]
    assert ours == twin
    assert (ours[1][-1], ours[2]) == ("TASK_STATE_COMPLETED", [said])


# adk web


@pytest.fixture
async def browse(web, page):  # noqa: F811
    """Opens an app, and sends it a message. The page gets nothing but what the server has."""
    url = str(web.base_url)
    await page.route(lambda asked: not asked.startswith(url), lambda route: route.abort())
    consent = page.get_by_role("button", name="No Thanks")
    await page.add_locator_handler(consent, lambda: consent.click())
    page.set_default_timeout(60_000)
    expect.set_options(timeout=60_000)

    async def browse(app, message):
        await page.goto(f"{url}/dev-ui/?app={app}")
        await page.get_by_placeholder("Type a message").fill(message)
        await page.get_by_placeholder("Type a message").press("Enter")
        return page

    return browse


async def submit(shown, *, edit=None):
    form = shown.locator("app-long-running-response").last
    await form.get_by_role("checkbox").check()
    if edit:
        await form.get_by_role("textbox").last.fill(edit)
    await form.get_by_role("button", name="Submit").click()


@pytest.mark.parametrize("kind", ["agent", "twin"])
async def test_adk_web_asks_to_allow_an_agents_call(browse, kind):
    shown = await browse(f"chat_{kind}", MESSAGES["chat"])
    card = shown.locator("app-tool-confirmation").first
    await expect(card).to_contain_text("Allow refund?")
    await card.get_by_role("button", name="Approve").click()
    await expect(shown.get_by_text("Done: refunded 40 for A1").first).to_be_visible()


@pytest.mark.parametrize("kind", ["agent", "twin"])
async def test_adk_web_shows_a_form_and_takes_its_answer(browse, kind):
    await submit(shown := await browse(f"pipeline_{kind}", MESSAGES["pipeline"]))
    await expect(shown.get_by_text("paid 10 for tea").first).to_be_visible()


async def test_adk_web_asks_again_with_the_reason(browse):
    await submit(
        shown := await browse("pipeline_agent", MESSAGES["pipeline"]), edit='{"total": "x"}'
    )
    await expect(shown.get_by_text("total: Input should be a valid integer").first).to_be_visible()
    await submit(shown, edit='{"total": 8}')
    await expect(shown.get_by_text("paid 8 for tea").first).to_be_visible()


@pytest.mark.parametrize("kind", ["agent", "twin"])
async def test_adk_web_shows_the_report(browse, kind):
    shown = await browse(f"research_{kind}", "tea")
    await expect(shown.get_by_text(REPORT).first).to_be_visible()


async def test_adk_web_draws_a_maps_sub_flow(browse):
    shown = await browse("research_agent", "tea")
    await expect(shown.get_by_text(REPORT).first).to_be_visible()
    await shown.locator("button", has_text="account_tree").first.click()
    drawing = shown.locator("app-agent-structure-graph-dialog")
    await drawing.locator("g.node", has_text="study").click()
    await expect(drawing.locator("g.edge", has_text="find->summarise")).to_be_attached()
