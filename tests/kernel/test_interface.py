"""`inputs`, `outputs`, `deps_type` and `description`, beyond the canonical cases."""

from dataclasses import dataclass

import pytest
from pydantic import BaseModel, Field, SecretStr
from support.serving import served, until

from flowc import (
    END,
    Flow,
    FlowDefinitionError,
    FlowError,
    FlowRunner,
    InputError,
    SubFlow,
    UsageError,
    compile_flow,
)


class Claim(BaseModel):
    text: str = Field(alias="Text", description="What happened.")
    verified: bool = Field(False, alias="Verified")
    notes: list[str] = Field(default_factory=list)
    reply: str = ""


def claims(work=lambda state: {"reply": f"{state.verified} {state.notes}"}, **options):
    options = {"inputs": ["text"], "outputs": ["reply"], "description": "Takes claims."} | options
    flow = Flow("claims", Claim, **options)
    flow.node("a", work)
    flow.edge("a", END)
    return flow


@pytest.mark.parametrize(
    "input",
    [
        {"text": "hi", "verified": True},
        {"Text": "hi", "Verified": True},
        Claim(Text="hi", Verified=True),
    ],
)
def test_no_spelling_of_an_input_sets_another_field(input):
    with pytest.raises(InputError, match=r"erified' is not an input .* which takes text"):
        FlowRunner(claims()).run_sync(input)


def test_a_model_as_input_gives_only_its_inputs():
    (claim := Claim(Text="hi")).notes.append("smuggled")
    result = FlowRunner(claims()).run_sync(claim)
    assert (result.output, result.state.text) == ({"reply": "False []"}, "hi")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"inputs": ["text", "verifed"]}, "Did you mean 'verified'"),
        ({"outputs": "answer"}, "outputs= names 'answer'"),
        ({"inputs": []}, "Field 'text' has no default"),
        ({"deps_type": {}}, "not a class"),
        ({"description": None}, "Give text"),
    ],
)
def test_a_bad_declaration_is_named(options, says):
    with pytest.raises(FlowDefinitionError, match=says):
        claims(**options).validate()


def test_as_a_tool_it_shows_its_description_and_inputs():
    made = SubFlow(claims()).as_tool()
    assert made.description == "Takes claims."
    assert made.json_schema()["properties"].keys() == {"text"}


@dataclass
class Account:
    key: SecretStr
    region: str = "eu"


def test_deps_are_checked_and_their_secrets_masked():
    def work(state, ctx):
        raise ConnectionError(f"{ctx.deps.region} refused {ctx.deps.key.get_secret_value()}")

    flow = claims(work, deps_type=Account)
    with pytest.raises(FlowError, match=r"eu refused \*{10}$"):
        FlowRunner(flow, deps={"key": "sk-12345"}).run_sync({"text": ""})
    with pytest.raises(FlowError, match="needs a Account as its deps"):
        FlowRunner(flow).run_sync({"text": ""})
    with pytest.raises(UsageError, match="do not fit Account: key"):
        FlowRunner(flow, deps={"region": "us"}).run_sync({"text": ""})


@pytest.mark.parametrize("target", ["local", "temporal"])
async def test_there_is_no_native_context_without_an_engine_that_has_one(target, request):
    if target == "temporal":
        request.getfixturevalue("temporal")
    flow = claims(lambda state, ctx: {"reply": repr(ctx.native)})
    async with compile_flow(flow, target) as runner:
        assert (await runner.run({"text": ""})).state.reply == "None"


async def test_the_server_takes_inputs_and_gives_outputs():
    async with served(claims()) as client:
        [listed] = (await client.get("/flows")).json()
        assert listed["input"]["properties"].keys() == {"Text"}
        assert "Takes claims." in (await client.get("/openapi.json")).text
        refused = await client.post("/flows/claims/run", json={"text": "", "verified": True})
        assert (refused.status_code, "is not an input" in refused.text) == (400, True)
        id = (await client.post("/flows/claims/run", json={"Text": "hi"})).json()["id"]
        task = await client.service.report(id)
        await until(lambda: task.status == "succeeded")
        result = await client.get("/api/task/result", params={"taskID": id})
        assert result.json() == {"reply": "False []"}
