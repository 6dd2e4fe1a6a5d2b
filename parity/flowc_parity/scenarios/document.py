"""A YAML or JSON file's data, and the line on which each part of it stands."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.reader import ReaderError

from flowc.errors import UsageError
from flowc.parsing import parse_json
from flowc.state.json_data import read_number

MAX_BYTES = 2 * 2**20
#: The most values that a file may hold once its aliases are spelt out.
MAX_VALUES = 2_000_000
_DECIMAL = re.compile(r"[-+]?\d*\.?\d*([eE][-+]?\d+)?")
Location = Sequence[str | int]


class _Constructor(SafeConstructor):
    """Dates stay text, as in JSON. The field's own type decides what they are."""

    def construct_number(self, node: Any) -> Any:
        """Keeps the digits that a `Decimal` field needs."""
        number = self.construct_yaml_float(node)
        return read_number(node.value) if _DECIMAL.fullmatch(node.value) else number


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)
_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_number)


class Document:
    def __init__(self, file: Path) -> None:
        self.file = file
        if file.stat().st_size > MAX_BYTES:
            fix = "Split it, or keep large replies in a recording."
            raise UsageError(f"{file} is over {MAX_BYTES >> 20} MiB. {fix}")
        content, yaml = file.read_bytes(), YAML(typ="safe", pure=True)
        yaml.Constructor = _Constructor
        self._root: Node | None = None
        if file.suffix == ".json":
            self.data = parse_json(content, str(file), read_number)
            with suppress(YAMLError, RecursionError):  # it is only for the lines
                self._root = yaml.compose(content.replace(b"\t", b" "))
            return
        try:
            self._root = yaml.compose(content)
            if _size(self._root, {}) > MAX_VALUES:
                raise UsageError(f"{file}: its aliases make over {MAX_VALUES:,} values. Use fewer.")
            self.data = self._root and yaml.constructor.construct_document(self._root)
        except MarkedYAMLError as error:
            raise UsageError(
                f"{file}:{error.problem_mark.line + 1}: {_cause(error, content)}"
            ) from None
        except ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            cause = "this is not UTF-8 text. Save it as UTF-8, without control characters."
            raise UsageError(f"{file}:{line}: {cause}") from None
        except UsageError:
            raise
        except (ValueError, TypeError, KeyError):
            raise UsageError(f"{file}: not valid YAML: a value does not fit its !!tag.") from None
        except RecursionError:
            raise UsageError(f"{file} is nested too deeply, or an alias holds itself.") from None

    def line(self, location: Location) -> int:
        """The line of the deepest part of `location` that the file has."""
        node, line = self._root, 0
        for key in location:
            if isinstance(node, MappingNode):
                for name, value in node.value:
                    if name.value == str(key):
                        node, line = value, name.start_mark.line
                        break
            elif isinstance(node, SequenceNode) and isinstance(key, int):
                node = node.value[key]
                line = node.start_mark.line
        return line + 1

    def error(self, location: Location, message: str) -> UsageError:
        return UsageError(f"{self.file}:{self.line(location)}: {message}")


def _size(node: Any, known: dict[int, int]) -> int:
    if not isinstance(node, MappingNode | SequenceNode):
        return 1
    if id(node) not in known:
        parts = node.value if isinstance(node, SequenceNode) else [v for _, v in node.value]
        known[id(node)] = 1 + sum(_size(part, known) for part in parts)
    return known[id(node)]


def _cause(error: MarkedYAMLError, content: bytes) -> str:
    """Without the file's own text, which may be secret."""
    problem = str(error.problem)
    if isinstance(error, DuplicateKeyError):
        return f"{problem.partition(' with value')[0]}. Keep one."
    if "'\\t'" in problem:
        return "a tab indents this line, which YAML forbids. Indent with spaces."
    if "\xa0".encode() in content:
        line = content.count(b"\n", 0, content.index("\xa0".encode())) + 1
        problem += f", and line {line} has a no-break space, which YAML takes for a letter"
    elif "mapping values are not allowed" in problem:
        return "not valid YAML: put quotes round text that holds ': ', and check the indentation."
    begun = error.context_mark and f" ({error.context}, from line {error.context_mark.line + 1})"
    return f"not valid YAML: {problem}{begun or ''}."
