"""Stores an exception, so that a replayed call raises what the real one did."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails, PydanticCustomError, PydanticKnownError

from flowc.errors import Unstorable
from flowc.state.classes import full_name, subclasses
from flowc.state.codec import Codec, Json
from flowc.state.secrets import Secrets

E = TypeVar("E", bound=BaseException)


def dump_error(error: Exception, codec: Codec, depth: int = 5) -> Json:
    """Its classes, arguments and attributes, and the errors in it or behind it, so many deep.

    Of an attribute that cannot be stored, such as an HTTP response, only the numbers are kept.
    """
    lineage = [cls for cls in type(error).__mro__ if issubclass(cls, Exception)]
    for cls in lineage:
        codec.classes.learn(cls)
    args = error.__reduce__()[1] if isinstance(error, OSError) and error.errno else error.args
    attributes, numbers = {}, {}
    for name, value in vars(error).items():
        try:
            attributes[name] = codec.encode(value)
        except Unstorable:
            held = getattr(value, "__dict__", {}).items()
            numbers[name] = {k: v for k, v in held if type(v) in (int, bool) and k[0] != "_"}
    try:
        stored_args = codec.encode(list(args or filter(None, [str(error)])))
    except Unstorable:
        stored_args = codec.encode([str(error)])
    links: dict[str, Json] = {}
    if depth and isinstance(error.__cause__, Exception):
        links["cause"] = dump_error(error.__cause__, codec, depth - 1)
    if depth and isinstance(error, ExceptionGroup):
        stored_args = codec.encode([error.message])
        links["members"] = [dump_error(member, codec, depth - 1) for member in error.exceptions]
    if isinstance(error, ValidationError):
        links["invalid"] = [error.title, [_dump_problem(each, codec) for each in error.errors()]]
    return links | {
        "name": type(error).__name__,
        "classes": [codec.classes.name(cls) for cls in lineage],
        "args": stored_args,
        "attributes": attributes,
        "numbers": codec.encode(numbers),
        "message": codec.encode(str(error)),
    }


def _dump_problem(problem: ErrorDetails, codec: Codec) -> Json:
    said = [problem["type"], problem["msg"], problem["loc"]]
    try:
        return codec.encode([*said, problem["input"], problem.get("ctx")])
    except Unstorable:
        return codec.encode([*said, None, None])


def _load_problem(stored: Json, codec: Codec) -> Any:
    kind, message, place, input, context = codec.decode(stored, loose=True)
    # pydantic's own kinds word their messages as they did, and link to their documentation.
    with suppress(KeyError, TypeError):
        if PydanticKnownError(kind, context).message() == message:
            return {"type": kind, "loc": place, "input": input, "ctx": context or {}}
    return {"type": PydanticCustomError(kind, message), "loc": place, "input": input}


def load_error(stored: Json, codec: Codec) -> Exception:
    """An instance of the nearest class that can be rebuilt, with the same name and message."""
    if "invalid" in stored:
        title, problems = stored["invalid"]
        problems = [_load_problem(each, codec) for each in problems]
        error: Exception = ValidationError.from_exception_data(title, problems)
    else:
        error = _nearest(stored, codec)
    if "cause" in stored:
        error.__cause__ = load_error(stored["cause"], codec)
    return error


def _nearest(stored: Json, codec: Codec) -> Exception:
    name, message = stored["name"], codec.decode(stored["message"])

    def disguised(cls: type) -> type:
        return type(name, (cls,), {"__str__": lambda _: message})

    for class_name in stored["classes"]:
        with suppress(Exception):
            cls = _exception_class(class_name, codec)
            with suppress(Exception):  # its message may need an attribute that was left out
                if (cls.__name__, str(error := _rebuilt(cls, stored, codec))) == (name, message):
                    return error
            return _rebuilt(disguised(cls), stored, codec)
    stand_in: Exception = disguised(Exception)(message)
    return stand_in


def _rebuilt(cls: type, stored: Json, codec: Codec) -> Exception:
    """The class's own `__init__` does not run: it may take anything."""
    builtin: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    args = codec.decode(stored["args"])
    if "members" in stored:
        args.append([load_error(member, codec) for member in stored["members"]])
    error: Exception = builtin.__new__(cls, *args)
    builtin.__init__(error, *args)
    vars(error).update({key: codec.decode(value) for key, value in stored["attributes"].items()})
    for key, held in codec.decode(stored["numbers"]).items():
        vars(error)[key] = SimpleNamespace(**held)
    return error


def _exception_class(name: str, codec: Codec) -> type[Exception]:
    try:
        cls = codec.classes.find(name)
    except Unstorable:  # it is local to a function
        cls = [cls for cls in subclasses(Exception) if full_name(cls) == name.rstrip("'")][-1]
    if not issubclass(cls, Exception):
        raise TypeError(name)
    return cls


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error, with those that it was raised from, during, or as a group of."""
    waiting, seen = [error], set()
    while waiting:
        if (link := waiting.pop()) is not None and id(link) not in seen:
            seen.add(id(link))
            yield link
            waiting += [link.__cause__, link.__context__]
            waiting += link.exceptions if isinstance(link, BaseExceptionGroup) else ()


def masked_error(error: E, secrets: Secrets) -> E:
    """The error, such that its traceback shows no secret, nor those of the errors behind it.

    Most errors are changed in place. One that makes its own message gives way to a stand-in.
    """
    if not secrets.exist(afresh=True):
        return error
    links = list(chain(error))
    masked = {id(link): _masked_link(link, secrets) for link in links}

    def relinked(link: Any) -> Any:
        if isinstance(link, BaseExceptionGroup) and masked[id(link)] is link:
            members = list(map(relinked, link.exceptions))
            if members != list(link.exceptions):
                masked[id(link)] = link.derive(members).with_traceback(link.__traceback__)
        return masked.get(id(link))

    for link in links:
        shown, hides_context = relinked(link), link.__suppress_context__
        shown.__cause__, shown.__context__ = relinked(link.__cause__), relinked(link.__context__)
        shown.__suppress_context__ = hides_context
    return masked[id(error)]  # type: ignore[return-value]


def _masked_link(error: BaseException, secrets: Secrets) -> BaseException:
    for name in ("args", "__notes__", "strerror", "filename", "filename2"):
        with suppress(AttributeError):
            if (shown := secrets.redact_within(held := getattr(error, name))) != held:
                setattr(error, name, shown)
    message = secrets.redact(str(error))
    if message == str(error) or not isinstance(error, Exception):
        return error
    if isinstance(error, ExceptionGroup):
        stand_in: Exception = ExceptionGroup(secrets.redact(error.message), error.exceptions)
    else:
        codec = Codec()
        said = {"message": codec.encode(message), "args": codec.encode([message])}
        stand_in = _nearest(dump_error(error, codec, 0) | said, codec)
    return stand_in.with_traceback(error.__traceback__)
