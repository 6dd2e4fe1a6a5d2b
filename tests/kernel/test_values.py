import copy
import dataclasses
import enum
import ipaddress
import json
import pickle
from collections import OrderedDict, defaultdict
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, HttpUrl, PrivateAttr, RootModel, SecretBytes, SecretStr

from flowc import ReadOnlyError
from flowc.errors import Unstorable
from flowc.state.codec import Codec, dumps, plain, thaw

T = TypeVar("T")


class Colour(enum.StrEnum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    tags: list


@dataclasses.dataclass
class Box:
    items: list


@dataclasses.dataclass(frozen=True, slots=True)
class Sealed:
    items: tuple


class Inner(BaseModel):
    model_config = ConfigDict(extra="allow")
    colour: Colour = Colour.RED
    items: list[int] = []
    _note: str = PrivateAttr("kept")

    @cached_property
    def total(self):
        return sum(self.items)


class Checked(BaseModel):
    model_config = ConfigDict(validate_assignment=True)
    n: int = 0


class Page(BaseModel, Generic[T]):
    item: T


class Names(RootModel[list[str]]):
    pass


def round_trip(value):
    """Through text and a fresh codec, as in another process."""
    codec = Codec()
    return Codec().decode(json.loads(dumps(codec.encode(codec.freeze(value)))))


@pytest.mark.parametrize(
    "value",
    [
        2**80,
        -(2**53) - 1,
        float("nan"),
        float("-inf"),
        -0.0,
        1e22,
        1 + 2j,
        "nul\0 and lone \ud800",
        b"\xff\0",
        Decimal("1.10"),
        Fraction(1, 3),
        UUID(int=5),
        Path("a/b"),
        date(2020, 2, 29),
        time(1, 2, tzinfo=UTC),
        timedelta(days=-1, microseconds=3),
        datetime(2021, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        datetime(2021, 1, 1, tzinfo=timezone(timedelta(hours=2), "Local")),
        datetime(2021, 1, 1, fold=1),
        (1, [2, (3,)]),
        {1, 2},
        frozenset({(1, 2)}),
        {1: "int", (1, 2): "tuple", None: "none", "1": "text"},
        {"$": "int", "v": "0x1"},
        {"b": 1, "a": 2},
        Colour.RED,
        Access.READ | Access.WRITE,
        Point(1, [2]),
        Box([Inner()]),
        Sealed((1,)),
        Inner(items=[1], other=(2,)),
        Page[int](item=1),
        Names(["a"]),
        HttpUrl("https://example.com/a"),
        ipaddress.ip_network("192.0.2.0/24"),
        SecretStr("hunter22"),
        SecretBytes(b"\xff"),
    ],
    ids=ascii,
)
def test_a_value_comes_back_as_it_was(value):
    for back in (round_trip(value), thaw(Codec().freeze(value))):
        assert (type(back), repr(back)) == (type(value), repr(value))
        assert back == value or value != value
    json.dumps(plain(value), allow_nan=False).encode()


def test_an_integer_too_long_to_print_comes_back():
    assert round_trip(10**5000) == 10**5000


def test_a_model_keeps_its_private_attributes_and_which_fields_were_set():
    model = Inner(items=[1])
    model._note = "changed"
    back = round_trip(model)
    assert (back._note, back.model_fields_set) == ("changed", {"items"})


atoms = st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.dates()
atoms |= st.floats(allow_nan=False) | st.datetimes(timezones=st.none() | st.timezones())
values = st.recursive(
    atoms,
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(atoms, inner)
        | st.builds(Box, inner)
    ),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(values)
def test_any_supported_value_comes_back(value):
    assert repr(round_trip(value)) == repr(value)


class OddZone(tzinfo):
    def utcoffset(self, _):
        return timedelta(0)


def holds_itself():
    items = []
    items.append(items)
    return items


def local_model():
    class Local(BaseModel):
        pass

    return Local()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (object, "object cannot be stored"),
        (lambda: [{"deep": len}], "cannot be stored"),
        (lambda: {object(): 1}, "object cannot be stored"),
        (OrderedDict, "OrderedDict cannot be stored"),
        (lambda: defaultdict(list), "defaultdict cannot be stored"),
        (bytearray, "bytearray cannot be stored"),
        (lambda: datetime(2020, 1, 1, tzinfo=OddZone()), "zoneinfo.ZoneInfo"),
        (holds_itself, "holds itself"),
        (local_model, "top level of a module"),
    ],
)
def test_what_would_not_come_back_is_refused(make, cause):
    with pytest.raises(Unstorable, match=cause):
        Codec().freeze(make())


@pytest.mark.parametrize("name", ["os:system", "subprocess:Popen", "this:s"])
def test_a_stored_name_neither_imports_nor_calls_other_code(name):
    with pytest.raises(Unstorable):
        Codec().decode({"$": "text", "class": name, "v": "true"})


def sample() -> Any:
    return {
        "list": [[1]],
        "set": {1},
        "model": Inner(items=[1], other=[1]),
        "checked": Checked(),
        "box": Box([1]),
        "point": Point(1, [1]),
    }


@pytest.mark.parametrize(
    "change",
    [
        "v['new'] = 1",
        "v.pop('set')",
        "v['list'].append(1)",
        "v['list'][0] += [1]",
        "v['list'][0].sort()",
        "del v['list'][0]",
        "v['set'].add(2)",
        "v['model'].items = []",
        "v['model'].items.clear()",
        "v['model'].other = 2",
        "v['model']._note = 'x'",
        "v['checked'].n = 1",
        "v['box'].items = []",
        "v['point'].tags.append(1)",
    ],
)
def test_a_frozen_value_refuses_change_at_every_depth(change):
    frozen = Codec().freeze(sample())
    with pytest.raises(ReadOnlyError, match="Return an update"):
        exec(change, {"v": frozen})
    assert frozen == sample()
    for ordinary in (
        sample(),
        copy.deepcopy(frozen),
        thaw(frozen),
        pickle.loads(pickle.dumps(frozen)),
    ):
        exec(change, {"v": ordinary})


def test_shallow_copies_and_cached_properties_are_ordinary():
    frozen = Codec().freeze(sample())
    assert (
        type(list(frozen["list"]))
        is type(frozen["list"] + [])
        is type(copy.copy(frozen["list"]))
        is list
    )
    assert type(dict(frozen)) is type(frozen.copy()) is type(frozen | {}) is dict
    assert frozen["model"].model_copy(update={"items": [5]}).items == [5]
    assert frozen["model"].total == 1
    assert frozen["model"].model_dump() == {"colour": "red", "items": [1], "other": [1]}
    assert type(dataclasses.asdict(frozen["box"])["items"]) is list
