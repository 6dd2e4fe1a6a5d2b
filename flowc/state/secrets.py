"""Keeps the values of a run's secrets out of messages, even when user code puts them there."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from functools import cached_property
from time import perf_counter
from typing import Any

from pydantic import Secret, SecretBytes, SecretStr

from flowc.state import records
from flowc.state.reachable import reachable

MASK = "**********"
MASK_ADVICE = "still has the mask in place of a secret. Give the secret itself, or leave it out."
_SHORTEST = 4  # masking anything shorter would garble ordinary words
#: Stands for the middle of a long value, as in pydantic's errors.
_CUT, _SHORTEST_END = "...", 6
_GROUPS = (list, tuple, set, frozenset)
#: How far `deps` is searched: this many references deep, and this many objects.
_DEPS_DEPTH, _DEPS_OBJECTS = 24, 50_000
#: `deps` is searched again for new secrets while that takes at most this share of the time.
_SEARCH_SHARE = 0.02
#: A search that takes under this many seconds is repeated for every error.
_QUICK_SEARCH = 0.001


def is_secret(cls: type) -> bool:
    return hasattr(cls, "get_secret_value")


def describe(error: BaseException) -> str:
    """An error's type and message, not yet masked. A group is told by its first error."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}".removesuffix(": ")


class DepsSecrets:
    """The secrets inside `deps`, which may gain one at any time, as when a token is renewed."""

    def __init__(self, deps: Any) -> None:
        self.deps, self._found = deps, list[Any]()
        self._seconds, self._next_search = 0.0, 0.0

    def found(self, *, afresh: bool) -> list[Any]:
        started = perf_counter()
        if started >= self._next_search or (afresh and self._seconds < _QUICK_SEARCH):
            # Only pydantic's classes: a cloud client's `get_secret_value` makes a request.
            objects = reachable(self.deps, _DEPS_DEPTH, _DEPS_OBJECTS)
            kinds = (SecretStr, SecretBytes, Secret)
            self._found = [held for held in objects if issubclass(type(held), kinds)]
            self._seconds = perf_counter() - started
            self._next_search = started + self._seconds / _SEARCH_SHARE
        return self._found


class Secrets:
    """The secrets that one run has met. No other run's are among them."""

    __slots__ = ("_deps", "_known", "_longest_first", "_taken")

    def __init__(self, *values: Any, deps: DepsSecrets | None = None) -> None:
        self._deps = deps
        self._taken: list[Any] = []
        self._known: dict[str, _SecretText] = {}
        self._longest_first: list[_SecretText] = []
        for value in values:
            self.collect(value)

    def collect(self, value: Any, depth: int = 100) -> None:
        """Takes note of every secret in a storable value."""
        cls = type(value)
        if cls is str or cls is int or not depth:
            return
        if is_secret(cls):
            self._learn(value.get_secret_value())
        elif isinstance(value, dict):
            self.collect([*value, *value.values()], depth)
        elif isinstance(value, _GROUPS):
            for part in value:
                self.collect(part, depth - 1)
        elif records.is_record(cls):  # `Reset` is one too
            self.collect(list(records.parts(value).values()), depth)

    def take_from(self, other: Secrets) -> None:
        if other.exist():
            self._known |= other._known

    def exist(self, *, afresh: bool = False) -> bool:
        """Whether there is anything to mask."""
        if self._deps and (found := self._deps.found(afresh=afresh)) is not self._taken:
            self._taken = found
            self.collect(found)
        return bool(self._known)

    def redact(self, text: str) -> str:
        return self._redact(text) if self.exist(afresh=True) else text

    def redact_within(self, data: Any, *, afresh: bool = False) -> Any:
        """Any value to show, with masks where it holds a secret's bare value. Types are kept."""
        return self._redact_within(data, 100) if self.exist(afresh=afresh) else data

    def undecided(self, text: str) -> int:
        """How many characters at the end of a text so far may prove to be a secret's first."""
        starts = (known[:size] for known in self._known for size in range(1, len(known)))
        return max(map(len, filter(text.endswith, starts)), default=0)

    @staticmethod
    def shows_mask(data: Any) -> bool:
        """Whether `redact_within` has hidden a part of this value."""
        return MASK in repr(data)

    def describe(self, error: BaseException) -> str:
        """An error's type and message, fit to show."""
        return self.redact(describe(error))

    def _learn(self, value: Any) -> None:
        text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
        # An error most often quotes a key because it has a stray line break.
        for form in (text, text.strip()):
            if len(form) >= _SHORTEST and form not in self._known:
                self._known[form] = _SecretText(form)

    def _redact(self, text: str) -> str:
        if len(self._longest_first) != len(self._known):
            self._longest_first = sorted(self._known.values(), key=lambda s: -len(s.text))
        for secret in self._longest_first:
            if secret.landmark in text:
                text = secret.pattern.sub(MASK, text)
        if _CUT in text:
            for secret in self._longest_first:
                text = secret.without_cut_ends(text)
        return text

    def _redact_within(self, data: Any, depth: int) -> Any:
        cls, redact = data.__class__, self._redact_within
        if cls is str:
            return self._redact(data)
        if cls is bytes:
            text = data.decode(errors="surrogateescape")
            return self._redact(text).encode(errors="surrogateescape")
        if data is None or cls is bool or is_secret(cls):
            return data
        if isinstance(data, int | float):  # a number that only begins like a secret is none
            return MASK if data < 10**100 and str(data) in self._known else data
        if not depth:
            return MASK
        if records.is_record(cls):
            parts = records.parts(data).items()
            return records.build(cls, {name: redact(part, depth - 1) for name, part in parts})
        if isinstance(data, Mapping):
            return {redact(key, depth - 1): redact(item, depth - 1) for key, item in data.items()}
        for group in _GROUPS:
            if isinstance(data, group):
                return group(redact(item, depth - 1) for item in data)
        shown = self._redact(text := str(data))  # such as a URL or a path
        return data if shown == text else shown


class _SecretText:
    """Finds one secret in text, also where it is URL-encoded or escaped as by `repr` or JSON."""

    def __init__(self, text: str) -> None:
        self.text = text
        #: A part that no encoding changes. Looking for it first spares compiling the pattern.
        self.landmark = max(re.split("[^A-Za-z0-9]", text), key=len)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile("".join(map(_spellings, self.text)))

    def without_cut_ends(self, text: str) -> str:
        """Masks its start before a cut, and its end after one."""
        sizes = range(min(len(self.text), 100), _SHORTEST_END - 1, -1)
        for size in sizes if self.text[:_SHORTEST_END] in text else ():
            text = text.replace(self.text[:size] + _CUT, MASK + _CUT)
        for size in sizes if self.text[-_SHORTEST_END:] in text else ():
            text = text.replace(_CUT + self.text[-size:], _CUT + MASK)
        return text


def _spellings(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    is_raw_byte = "\udc80" <= character <= "\udcff"
    raw = character.encode(errors="surrogateescape" if is_raw_byte else "surrogatepass")
    forms = {character, repr(character)[1:-1], repr(raw)[2:-1], json.dumps(character)[1:-1]}
    forms |= {" ": {"+"}, "'": {"\\'"}, "/": {"\\/"}}.get(character, set())
    percent = "".join(f"%(?:25)?{byte:02x}" for byte in raw)  # once, or in a URL within a URL
    literal = map(re.escape, sorted(forms, key=len, reverse=True))
    return f"(?:(?i:{percent})|{'|'.join(literal)})"


def has_mask(data: Any) -> bool:
    """Whether JSON data has the mask as a value, as when a client sends back what it was shown."""
    if isinstance(data, Mapping):
        return any(map(has_mask, data.values()))
    if isinstance(data, list | tuple):
        return any(map(has_mask, data))
    return isinstance(data, str) and data == MASK
