import html
import traceback
from dataclasses import dataclass
from typing import Annotated, Any

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    SecretStr,
    field_validator,
    model_validator,
)
from support.flows import chain, siblings
from typing_extensions import TypedDict

from flowc import (
    END,
    UNBOUNDED,
    Flow,
    FlowError,
    FlowRunner,
    InputError,
    ItemError,
    Map,
    Merge,
    ReadOnlyError,
    Reset,
    SubFlow,
)


class Item(BaseModel):
    id: int
    text: str = ""


class State(BaseModel):
    n: int = 0
    log: Annotated[list[int], Merge.append, Field(max_length=3)] = []
    items: Annotated[list[Item], Merge.keyed("id")] = []
    total: Annotated[int, Merge.sum, Field(le=10)] = 0
    most: Annotated[int, Merge.by(max)] = 0
    maybe: Annotated[list[int] | None, Merge.append] = None
    anything: Any = None
    key: SecretStr | None = None


def writes(**update):
    return lambda state: update


async def state_after(flow, input=None):
    return (await FlowRunner(flow).run(input)).state


async def failure_of(flow, input=None):
    with pytest.raises(FlowError) as raised:
        await FlowRunner(flow).run(input)
    return raised.value


async def test_coercions_are_kept_and_the_result_is_ordinary():
    state = await state_after(chain(State, writes(n="3", log="4", items={"id": "5"}, maybe=1)))
    assert state == State(n=3, log=[4], items=[Item(id=5)], maybe=[1])
    state.log.append(1)
    state.items[0].text = "mine"


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ({"totl": 1}, "Did you mean 'total'?"),
        ({"n": "x"}, "n: Input should be a valid integer"),
        ({"items": [{}]}, "items.0.id: Field required"),
        ({"anything": object()}, "anything: An object cannot be stored"),
        ({"log": [1, 2, 3, 4]}, "at most 3 items"),
        ({"total": Reset(11)}, "less than or equal to 10"),
        ({"most": "x"}, "most: TypeError"),
        (State(), "Return a mapping"),
    ],
)
async def test_a_bad_write_fails_its_node_and_merges_nothing(returned, message):
    error = await failure_of(chain(State, writes(n=1), lambda state: returned))
    assert (error.kind, error.node, error.result.state) == ("invalid_update", "n1", State(n=1))
    assert message in str(error)


async def test_constraints_hold_for_the_merged_value_and_not_for_each_write():
    assert (await state_after(siblings(State, a=writes(total=15), b=writes(total=-6)))).total == 9
    first = {"log": [0], "items": [{"id": 1}]}
    flow = siblings(
        State, a=writes(total=6, log=1, items={"id": 1, "text": "x"}), b=writes(total=6)
    )
    error = await failure_of(flow, first)
    assert (error.kind, error.node, error.result.state) == ("invalid_update", "b", State(**first))


async def test_a_failed_route_undoes_its_nodes_writes():
    flow = Flow("flow", State)
    flow.node("a", writes(log=1, items=[{"id": 1, "text": "x"}, {"id": 2}], n=1))
    flow.route("a", lambda state: "nowhere", [END])
    first = {"log": [0], "items": [{"id": 1}]}
    assert (await failure_of(flow, first)).result.state == State(**first)


async def test_a_state_that_a_node_keeps_never_changes():
    kept = []

    async def grow(state):
        kept.append((state, state.items, state.maybe))
        return {"n": state.n + 1, "items": {"id": state.n // 2, "text": str(state.n)}, "maybe": 1}

    flow = Flow("flow", State)
    flow.node("grow", grow)
    flow.route("grow", lambda s: "grow" if s.n < 4 else END, ["grow", END], max_loops=UNBOUNDED)
    assert [item.text for item in (await state_after(flow)).items] == ["1", "3"]
    assert [[item.text for item in items] for _, items, _ in kept] == [[], ["0"], ["1"], ["1", "2"]]
    assert [state.maybe for state, _, _ in kept] == [None, [1], [1, 1], [1, 1, 1]]


async def test_values_are_not_shared_with_the_input_or_with_what_a_node_returned():
    given, returned = [[1]], [[2]]

    def meddle(state):
        given[0].append(0)
        returned[0].append(0)

    assert (await state_after(chain(State, meddle), {"anything": given})).anything == [[1]]
    returned[:] = [[2]]
    assert (await state_after(chain(State, writes(anything=returned), meddle))).anything == [[2]]


@pytest.mark.parametrize("change", [lambda s: s.log.append(1), lambda s: setattr(s, "n", 1)])
async def test_changing_the_state_in_place_fails_the_node(change):
    assert "Return an update" in str(await failure_of(chain(State, change)))


async def test_only_what_is_written_is_validated_and_only_once():
    seen = []

    class Counted(BaseModel):
        model_config = ConfigDict(frozen=True, str_strip_whitespace=True)
        tags: list[str] = []
        title: str = ""
        plain: str = ""

        @field_validator("tags", mode="before")
        @classmethod
        def split(cls, value):
            seen.append(value)
            return value.split(",")

        @field_validator("title")
        @classmethod
        def prefix(cls, value, info):
            return f"{len(info.data['tags'])}:{value}"

    flow = chain(Counted, writes(tags="a, b", title="x"), writes(plain=" y "))
    state = await state_after(flow)
    assert (state.tags, state.title, state.plain, seen) == (["a", "b"], "2:x", "y", ["a, b"])


class Span(BaseModel):
    low: int = 0
    high: int = 0
    width: int = 0

    @model_validator(mode="after")
    def ordered(self):
        if self.low > self.high:
            raise ValueError("low is above high")
        self.width = self.high - self.low
        return self


async def test_model_validators_see_the_whole_superstep_and_may_derive_fields():
    state = await state_after(siblings(Span, a=writes(low=5), b=writes(high=8)))
    assert (state.low, state.high, state.width) == (5, 8, 3)
    error = await failure_of(chain(Span, writes(low=5)))
    assert (error.kind, error.result.state.low) == ("invalid_update", 0)
    assert "low is above high" in str(error)


async def test_a_recursive_state_model_with_validators():
    class Tree(BaseModel):
        size: int = Field(0, ge=0)
        children: list["Tree"] = Field([], max_length=1)

        @model_validator(mode="before")
        @classmethod
        def unchanged(cls, data):
            return data

    state = await state_after(chain(Tree, writes(size=1, children=[{"size": 2}])))
    assert state == Tree(size=1, children=[Tree(size=2)])
    assert (await failure_of(chain(Tree, writes(children=[{"size": -1}])))).kind == "invalid_update"


async def test_input_sets_fields_directly_by_name_or_alias():
    class Aliased(BaseModel):
        user_name: str = Field(alias="userName")
        log: Annotated[list[int], Merge.append] = [0]

    flow = chain(Aliased, lambda state: {"user_name": state.user_name.upper()})
    for given in (
        {"userName": "a", "log": [1]},
        {"user_name": "a", "log": [1]},
        Aliased(userName="a", log=[1]),
    ):
        assert await state_after(flow, given) == Aliased(userName="A", log=[1])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"totl": 1}, "Did you mean 'total'"),
        ({"n": "x"}, "n: Input"),
        ("text", "is a str"),
        ({"anything": len}, "stored"),
    ],
)
async def test_bad_input_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        await FlowRunner(chain(State, writes())).run(given)


async def test_a_secret_shows_in_no_error_event_or_output():
    def leak(state):
        raise ValueError(f"bad key {state.key.get_secret_value()}")

    events = []
    runner = FlowRunner(chain(State, writes(key="hunter22"), leak), listeners=[events.append])
    with pytest.raises(FlowError, match=r"bad key \*+") as raised:
        await runner.run()
    result = raised.value.result
    assert "hunter22" not in repr([events, [e.to_dict() for e in events], result, result.to_dict()])
    assert "hunter22" not in "".join(traceback.format_exception(raised.value.__cause__, limit=0))
    assert result.state.key.get_secret_value() == "hunter22"


Escaped = Annotated[str, AfterValidator(html.escape)]


async def test_stored_items_are_not_validated_again_by_a_merge_or_on_a_thread():
    class Chat(BaseModel):
        lines: Annotated[list[Escaped], Merge.append, Field(max_length=9)] = []

    flow = Flow("flow", Chat, remember=["lines"])
    flow.node("a", writes(lines="a&b"))
    flow.edge("a", END)
    runner = FlowRunner(flow)
    for turns in (1, 2, 3):
        assert (await runner.run(thread="t")).state.lines == ["a&amp;b"] * turns


class Period(BaseModel):
    start: int = 0
    end: int = 0

    @field_validator("end")
    @classmethod
    def follows(cls, end, info):
        assert end > info.data["start"]
        return end


async def test_a_validator_that_looks_at_another_field_holds_whichever_is_written():
    given = {"start": 10, "end": 11}
    assert await state_after(chain(Period, writes(end=2, start=1)), given) == Period(start=1, end=2)
    assert (await state_after(chain(Period, writes(start=5), writes(end=6)))).end == 6
    for update in (writes(end=20, start=30), writes(start=30)):
        assert (await failure_of(chain(Period, update), given)).kind == "invalid_update"


class Row(TypedDict):
    size: int


class Tidy(BaseModel):
    query: str = Field("", alias="q")
    names: Annotated[list[str], Merge.append] = []
    row: Row | None = None
    _words: list[str] = PrivateAttr([])

    @model_validator(mode="before")
    @classmethod
    def trim(cls, data):
        return data | {"q": data["q"].strip()}

    @field_validator("names", mode="before")
    @classmethod
    def as_text(cls, names):
        return list(map(str, names))

    @model_validator(mode="after")
    def derive(self):
        self.names.sort()
        self._words = self.query.split()
        return self


async def test_validators_written_for_plain_pydantic_work():
    flow = chain(Tidy, lambda state: {"names": state._words}, writes(names=[2], row={"size": "1"}))
    state = await state_after(flow, {"q": " b a "})
    assert (state.names, state.row, state._words) == (["2", "a", "b"], {"size": 1}, ["b", "a"])


@pytest.mark.parametrize("errors_into", [None, "errors"])
async def test_a_result_that_does_not_fit_fails_its_own_item(errors_into):
    class Out(BaseModel):
        out: list[int] = []
        errors: list[ItemError] = []

    results = {0: 5, 1: None}
    action = Map(lambda state: [0, 1], results.get, into="out", errors_into=errors_into)
    runner = FlowRunner(chain(Out, action))
    if errors_into:
        state = (await runner.run()).state
        assert (state.out, [(e.index, e.kind) for e in state.errors]) == (
            [5],
            [(1, "invalid_update")],
        )
        return
    with pytest.raises(FlowError, match="in item 1"):
        await runner.run(run_id="r")
    results.update({0: 0, 1: 6})
    assert (await runner.resume("r")).state.out == [5, 6]


async def test_a_models_validators_see_this_turns_input():
    class Turn(BaseModel):
        question: str = ""
        messages: Annotated[list[str], Merge.append] = []

        @model_validator(mode="after")
        def latest(self):
            self.question = self.question or "".join(self.messages[-1:])
            return self

    flow = Flow("flow", Turn, remember=["messages"])
    flow.node("a", writes())
    flow.edge("a", END)
    runner, third = FlowRunner(flow), Turn(question="own")
    third.messages.append("c")
    turns = [{"messages": ["a"]}, {"messages": ["b"]}, third]
    states = [(await runner.run(turn, thread="t")).state for turn in turns]
    assert [state.question for state in states] == ["a", "b", "own"]
    assert states[-1].messages == ["a", "b", "c"]


async def test_a_sub_flow_validates_a_shared_field_only_if_its_own_differs():
    class Child(BaseModel):
        text: Escaped = ""
        n: float = 0

    class Parent(BaseModel):
        text: Escaped = ""
        n: int = 0
        seen: str = ""

    child = SubFlow(chain(Child, writes()), output=lambda c: {"seen": f"{c.text} {c.n}"})
    assert (await state_after(chain(Parent, child), {"text": "&", "n": 1})).seen == "&amp; 1.0"


@pytest.mark.parametrize(
    ("node", "fix"),
    [
        (lambda state: state["n"], "write state.field"),
        (lambda state: state.get("n"), "write state.field"),
        (lambda state: state.totl, "Did you mean 'total'?"),
        (lambda state, ctx: ctx.call(abs, 1), "arguments by name"),
        (lambda state: 1, "returned an int"),
    ],
)
async def test_a_common_slip_gets_its_fix(node, fix):
    assert fix in str(await failure_of(chain(State, node)))


async def test_a_bare_sub_flow_passes_its_changes_back_without_doubling_them():
    child = chain(
        State, writes(n=2, log=2, total=2, most=2, items=[{"id": 1, "text": "x"}, {"id": 2}])
    )
    flow = siblings(State, a=SubFlow(child), b=writes(log=3, total=3, anything=3))
    state = await state_after(flow, {"log": [1], "total": 1, "items": [{"id": 1}]})
    items = [Item(id=1, text="x"), Item(id=2)]
    assert state == State(n=2, log=[1, 2, 3], total=6, most=2, items=items, anything=3)
    emptied = SubFlow(chain(State, writes(log=Reset([]))))
    assert (await state_after(chain(State, emptied), {"log": [1]})).log == []


async def test_no_class_of_the_users_is_changed():
    @dataclass
    class Point:
        x: int

    class Pin(BaseModel):
        x: int

    class Drawing(BaseModel):
        point: Point
        pin: Pin

    def move(state):
        for part in (state.point, state.pin):
            with pytest.raises(ReadOnlyError):
                part.x = 2
        assert isinstance(state.point, Point) and state.point == Point(1)

    before = [dict(vars(cls)) for cls in (Point, Pin, Drawing)]
    result = await FlowRunner(chain(Drawing, move)).run({"point": Point(1), "pin": Pin(x=1)})
    assert [dict(vars(cls)) for cls in (Point, Pin, Drawing)] == before
    assert type(result.state.point) is Point
