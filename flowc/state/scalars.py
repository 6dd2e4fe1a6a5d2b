"""The immutable types that can be stored beyond JSON's own, each with its exact stored form."""

from __future__ import annotations

import base64
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic_core import TzInfo

from flowc.errors import Unstorable


class Scalar(NamedTuple):
    tag: str
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]


def with_standard_zone(moment: Any) -> Any:
    """A datetime or time whose zone is one that can be stored."""
    zone = moment.tzinfo
    if zone is None or type(zone) is timezone or (type(zone) is ZoneInfo and zone.key):
        return moment
    if type(zone) is TzInfo:
        return moment.replace(tzinfo=timezone(moment.utcoffset()))
    raise Unstorable(
        f"A {type(zone).__name__} time zone cannot be stored. "
        "Use zoneinfo.ZoneInfo or datetime.timezone."
    )


def _dump_moment(moment: Any) -> Any:
    zone = with_standard_zone(moment).tzinfo
    if type(zone) is ZoneInfo:
        return [moment.replace(tzinfo=None).isoformat(), moment.fold, zone.key]
    named = zone and zone.tzname(None) != timezone(zone.utcoffset(None)).tzname(None)
    if named or moment.fold:
        return [moment.isoformat(), moment.fold, zone.tzname(None) if named else None]
    return moment.isoformat()


def _moment_loader(cls: Any) -> Callable[[Any], Any]:
    def load(stored: Any) -> Any:
        if isinstance(stored, str):
            return cls.fromisoformat(stored)
        text, fold, name = stored
        moment = cls.fromisoformat(text).replace(fold=fold)
        if name is None:
            return moment
        return moment.replace(
            tzinfo=timezone(moment.utcoffset(), name) if moment.tzinfo else ZoneInfo(name)
        )

    return load


def _dump_bytes(data: bytes) -> str:
    return base64.b64encode(data).decode()


#: int, float and str are here for the values that JSON or a database would change.
SCALARS: dict[type, Scalar] = {
    int: Scalar("int", hex, lambda text: int(text, 16)),
    float: Scalar("float", repr, float),
    str: Scalar(
        "str",
        lambda text: _dump_bytes(text.encode(errors="surrogatepass")),
        lambda text: base64.b64decode(text).decode(errors="surrogatepass"),
    ),
    bytes: Scalar("bytes", _dump_bytes, base64.b64decode),
    complex: Scalar("complex", repr, complex),
    Decimal: Scalar("decimal", str, Decimal),
    Fraction: Scalar("fraction", str, Fraction),
    UUID: Scalar("uuid", str, UUID),
    date: Scalar("date", date.isoformat, date.fromisoformat),
    datetime: Scalar("datetime", _dump_moment, _moment_loader(datetime)),
    time: Scalar("time", _dump_moment, _moment_loader(time)),
    timedelta: Scalar(
        "timedelta",
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda span: timedelta(*span),
    ),
    type(Path()): Scalar("path", str, Path),
    PurePosixPath: Scalar("posix-path", str, PurePosixPath),
    PureWindowsPath: Scalar("windows-path", str, PureWindowsPath),
}
BY_TAG = {scalar.tag: scalar for scalar in SCALARS.values()}


def is_text_class(cls: type) -> bool:
    """URLs and IP addresses, which `cls(str(value))` gives back."""
    return cls.__module__ in ("pydantic.networks", "ipaddress")
