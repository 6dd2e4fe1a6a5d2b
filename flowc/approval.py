"""Asks the person at the terminal to approve gates and calls, and to answer questions."""

from __future__ import annotations

import asyncio
import json
import os
import sys
import threading
from contextlib import suppress
from typing import Any

from flowc.errors import ApprovalPending
from flowc.requests import Answer, Approve, Deny, Reply, Request, as_json_reply
from flowc.state.json_data import read_number
from flowc.terminal import as_json, can_prompt, describe_request, say

_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}
_terminal = threading.Lock()  # one prompt at a time, whichever event loop it comes from


async def terminal_approval(request: Request) -> Approve | Deny:
    """An approval port: `Executor(approval=terminal_approval)`.

    Without a terminal, or without a clear yes or no, the request stays pending.
    """
    reply = await prompt(request)
    if not isinstance(reply, Approve | Deny):
        raise ApprovalPending
    return reply


async def prompt(request: Request) -> Reply | None:
    """The reply to a request of any kind, or None if it is left for later."""
    if not can_prompt():
        return None
    while not _terminal.acquire(blocking=False):
        await asyncio.sleep(0.05)
    try:
        say(f"\n{describe_request(request.to_dict())}")
        reply = await (_answer(request.schema or {}) if request.kind == "input" else _decision())
        return reply and as_json_reply(reply)
    except EOFError:
        say()
        return None
    finally:
        _terminal.release()


async def _decision() -> Approve | Deny | None:
    while True:
        match (await _read_line("Approve? [y]es, [n]o, [e]dit, [l]ater: ")).lower():
            case "y" | "yes":
                return Approve()
            case "n" | "no":
                with suppress(EOFError):
                    return Deny(await _read_line("Reason (optional): "))
                return Deny()
            case "l" | "later":
                return None
            case "e" | "edit":
                edit = _json_or_text(await _read_line("New values, as a JSON object: "))
                if isinstance(edit, dict):
                    return Approve(edit)
                say('That is not a JSON object, such as {"amount": 5}.')


async def _answer(schema: dict[str, Any]) -> Answer | None:
    kind = schema.get("type")
    if "enum" in schema:
        hint = f"one of {', '.join(map(str, schema['enum']))}"
    elif kind in ("string", "boolean", "integer", "number"):
        hint = {"string": "text", "boolean": "y or n"}.get(kind, kind)
    else:
        hint = "JSON"
        say(f"  It takes: {as_json(schema, indent=None)}")
    hidden = schema.get("format") == "password"
    line = await _read_line(f"Answer ({hint}; empty for later): ", hidden=hidden)
    if not line:
        return None
    if kind == "boolean":
        return Answer(_YES_OR_NO.get(line.lower(), line))
    value = _json_or_text(line)
    kinds = [option.get("type") for option in schema.get("anyOf", [schema])]
    is_text = kind == "string" or (kinds == ["string", "null"] and value is not None)
    return Answer(line if is_text else value)


def _json_or_text(line: str) -> Any:
    try:
        return json.loads(line, parse_float=read_number)
    except ValueError:
        return line


async def _read_line(label: str, *, hidden: bool = False) -> str:
    """Waits on the event loop, as a thread in `input()` could not be cancelled."""
    if sys.platform == "win32":
        from getpass import getpass

        say(label, end="")
        return (await asyncio.to_thread(getpass if hidden else input, "")).strip()
    import termios

    loop, keyboard, typed = asyncio.get_running_loop(), sys.stdin.fileno(), asyncio.Event()
    modes = termios.tcgetattr(keyboard)
    try:
        if hidden:
            silent = modes[3] & ~termios.ECHO | termios.ECHONL
            termios.tcsetattr(keyboard, termios.TCSANOW, [*modes[:3], silent, *modes[4:]])
        say(label, end="")
        loop.add_reader(keyboard, typed.set)
        await typed.wait()
    finally:
        loop.remove_reader(keyboard)
        termios.tcsetattr(keyboard, termios.TCSANOW, modes)
    if not (line := os.read(keyboard, 2**16)).endswith(b"\n"):  # Ctrl-D
        raise EOFError
    return line.decode(sys.stdin.encoding, "replace").strip()
