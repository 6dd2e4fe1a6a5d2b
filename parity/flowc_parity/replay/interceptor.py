"""Stands around every call: answers it from a stub or a recording, or makes it, and notes it."""

from __future__ import annotations

import asyncio
import difflib
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NoReturn

from flowc.errors import ApprovalPending
from flowc.kernel.raised import dump_error, load_error
from flowc.requests import Paused, Request, reply_from_dict, reply_to_dict
from flowc.state.codec import Json, digest
from flowc.tools.executor import ApprovalPort
from flowc.tools.functions import abandoned, is_async
from flowc.tools.retry import innermost_timeout
from flowc.tools.site import ToolCall, ask_port
from flowc_parity.compare.findings import Kind, Unanswerable
from flowc_parity.compare.trace import Phase, Trace
from flowc_parity.compare.values import exact, pretty, readable, short_diff, stem, without
from flowc_parity.replay.connections import unwatched
from flowc_parity.replay.recording import Ending, RecordedCall, RecordedRun, Recording
from flowc_parity.scenarios.stubs import BadStub, Stubs

Proceed = Callable[[], Awaitable[Any]]
#: How much longer than when it was recorded a call waits to be canceled again, in seconds.
_PATIENCE = 120
_RECORD_AGAIN = "If the change is meant, record it again with --record."


class CallInterceptor:
    """Plays `played`, and makes `made` of all that happens. `live` tools are really called.

    With `recording`, so is whatever has no stub. Without `played`, a `ctx.once` just runs.
    """

    def __init__(
        self,
        trace: Trace,
        played: Recording | None,
        stubs: Stubs | None = None,
        live: Sequence[str] = (),
        *,
        recording: bool = False,
    ) -> None:
        self.trace, self.stubs = trace, stubs or Stubs({})
        self.made = Recording(flow=trace.coverage.graph.name)
        self.calls_live = recording or bool(live)
        self._played, self._live, self._recording = played, live, recording

    def begin_turn(self) -> None:
        self.trace.begin_turn()
        turns = self._played.turns[len(self.made.turns) :] if self._played else []
        self.source, self.take = turns[0] if turns else RecordedRun(), RecordedRun()
        self.made.turns.append(self.take)
        self._attempts: Counter[str] = Counter()  # by the id in the source
        self._matched: dict[str, str] = {}
        self._by_branch = self.source.racing_calls()
        self._alike: dict[tuple[str, str], list[str]] | None = None
        self._replayed_requests: set[str] = set()

    def end_turn(self) -> None:
        """Reports a recorded call that the flow no longer makes."""
        idle = [id for id in self.source.calls if not self._attempts[id]]
        if idle and not self.trace.findings:
            more = f", nor {len(idle) - 1} more" if len(idle) > 1 else ""
            message = f"The recorded call {idle[0]} was not made{more}."
            node = idle[0].split(":")[1]
            self.trace.report("replay", message, step=None, node=node, advice=_RECORD_AGAIN)

    def answered(self, id: str, answer: Json) -> None:
        self.take.answers[id] = answer
        recorded = self.source.answers.get(id, answer)
        shown = partial(readable, secrets=self.trace.secrets)
        if id in self._replayed_requests and shown(recorded) != shown(answer):
            message = f"The tool that asks {id} was recorded with another answer."
            self.trace.report("replay", message, advice=_RECORD_AGAIN)

    async def consult(self, port: ApprovalPort, request: Request) -> Any:
        """Stands in for an approval port, which is asked at most once for each request."""
        codec, decisions = self.trace.graph.schema.codec, self.take.decisions
        if request.id in self.source.decisions:
            decisions[request.id] = self.source.decisions[request.id]
        elif request.id not in decisions:
            with unwatched():
                decision = await ask_port(port, request)
            decisions[request.id] = decision and codec.encode(reply_to_dict(decision))
        if decisions[request.id] is None:
            raise ApprovalPending
        return reply_from_dict(codec.decode(decisions[request.id]))

    async def __call__(self, call: ToolCall, proceed: Proceed) -> Any:
        trace, session = self.trace, call.ctx.frame.session
        if trace.findings and trace.findings[0].kind == "connection":
            # A node may have caught the refusal, and gone on with a value that is wrong.
            raise Unanswerable(trace.findings[0].message)
        stub = self.stubs.take(call)
        if trace.hides(call.id):
            return await (self.stubs.reply(stub, call) if stub else proceed())
        args = exact(call.args, session.codec)
        found = self._find(call, args)
        if call.tool.kind == "flow" and not (stub or found):
            return await proceed()
        if call.tool.kind != "once" and call.tool.takes_context:
            trace.opaque.add(call.id)
        if not call.tool.cache:  # which of several equal calls fills a cache is a matter of timing
            subject = f"the attempts at {call.name!r}"
            trace.note(Phase.NODES, subject, "attempt", call.ctx.path, id=call.id)
        if session.clock.stagger:
            await session.clock.stagger(call.id)
        is_live = "*" in self._live or call.name in self._live
        if stub:
            proceed = partial(self.stubs.reply, stub, call)
        elif not (is_live or self._recording or (call.tool.kind == "once" and not self._played)):
            proceed = partial(self._replay, call, args, found)
        if found and (stub or is_live):
            self._attempts[found] += 1
        with unwatched():
            return await self._noted(call, args, proceed, saved=not (stub or is_live))

    async def _noted(self, call: ToolCall, args: Json, work: Proceed, *, saved: bool) -> Any:
        session, began = call.ctx.frame.session, time.monotonic()

        def note(how: Ending, data: Json) -> RecordedCall:
            if call.id not in self.take.calls:
                self.take.calls[call.id] = RecordedCall.model_construct(
                    tool=call.name, branch=call.branch, args=args, outcomes=[], saved=saved
                )
            self.take.calls[call.id].outcomes.append({how: data})
            return self.take.calls[call.id]

        try:
            self.trace.secrets.collect(value := await work())
            note("returns", session.codec.encode(value))
        except Paused as pause:
            note("pauses", {id: session.journal.get(id)["request"] for id in pause.ids})
            raise
        except asyncio.CancelledError:
            timed_out = call.tool.timeout and innermost_timeout().expired()
            cause = {"by timeout": call.tool.timeout} if timed_out else {}
            note("canceled", {"after seconds": round(time.monotonic() - began), **cause})
            raise
        except BadStub as error:
            self._refuse("scenario", call, str(error))
        except Exception as error:
            note("raises", dump_error(error, session.codec)).keep_error(error)
            raise
        return value

    async def _replay(self, call: ToolCall, args: Json, id: str | None) -> Any:
        if id is None:
            self._miss(call, args)
        session, recorded = call.ctx.frame.session, self.source.calls[id]
        attempt = self._attempts[id]
        self._attempts[id] += 1
        if call.tool.cache:
            attempt = min(attempt, len(recorded.outcomes) - 1)
        if attempt >= len(recorded.outcomes):
            message = f"{call.name!r} is called again, and attempt {attempt + 1} is not recorded."
            self._refuse("replay", call, message, advice=_RECORD_AGAIN)
        ((how, data),) = recorded.outcomes[attempt].items()
        if how == "pauses":
            for request_id, request in data.items():
                session.journal.update(request_id, request=request)
            self._replayed_requests.update(data)
            raise Paused(data)
        if how == "canceled":  # by a timeout, which has to strike again
            tool, is_last = call.tool, attempt + 1 == len(recorded.outcomes)
            if tool.timeout and tool.timeout <= data.get("by timeout", 0):
                innermost_timeout().reschedule(0)
            runs_on = tool.is_remote or not is_async(tool.fn)
            if tool.timeout and is_last and call.attempts <= tool.retries and runs_on:
                # It was not retried, as its thread would not end. Nor does this stand-in.
                abandoned.get([]).append(Future())
            await asyncio.sleep(data["after seconds"] + _PATIENCE)
            message = f"{call.name!r} was canceled when it was recorded, and is not now."
            self._refuse("replay", call, message, advice=_RECORD_AGAIN)
        try:
            if how == "returns":
                return session.codec.decode(data)
            raised = recorded.real_error(attempt) or load_error(data, session.codec)
        except (LookupError, ValueError, TypeError) as error:
            message = f"The recorded result of {call.name!r} cannot be read: {error}"
            self._refuse("replay", call, message, advice=_RECORD_AGAIN)
        raise raised

    def _find(self, call: ToolCall, args: Json) -> str | None:
        """The recorded call with this id, or else one that differs only in what may vary."""
        calls = self.source.calls
        if id := self._of_branch(call):
            return id
        if call.id in calls or not calls:
            return call.id if calls else None
        if self._alike is None:
            self._alike = defaultdict(list)
            for id, recorded in reversed(calls.items()):
                self._alike[recorded.tool, self._likeness(recorded.tool, recorded.args)].append(id)
                self._alike[_caller(id), self._likeness(recorded.tool, recorded.args)].append(id)
        if call.tool.cache:  # any equal call may have been the one to fill the cache
            return next(iter(self._alike[call.name, self._likeness(call.name, args)]), None)
        free = self._alike[_caller(call.id), self._likeness(call.name, args)]
        while free and call.id not in self._matched:
            if not self._attempts[id := free.pop()]:
                self._matched[call.id] = id
        return self._matched.get(call.id)

    def _of_branch(self, call: ToolCall) -> str | None:
        """Equal calls in parallel branches are numbered by their timing, so those go by branch."""
        waiting = self._by_branch.get((call.id.rpartition("-")[0], call.branch))
        if waiting and call.id not in self._matched:
            self._matched[call.id] = waiting.pop(0)
        return self._matched.get(call.id)

    def _likeness(self, tool: str, args: Json) -> str:
        shown = self._shown(args)
        if self._played and self._played.version == 1 and tool.startswith("model."):
            shown = shown | {"tools": [each.get("name") for each in shown.get("tools", ())]}
        return digest(shown, 16)

    def _shown(self, args: Json) -> Json:
        return without(readable(args, self.trace.secrets), self.trace.ignore)

    def _miss(self, call: ToolCall, args: Json) -> NoReturn:
        what = f"ctx.once({call.name!r})" if call.tool.kind == "once" else f"call of {call.name!r}"
        if not self.source.calls:
            advice = f"Stub {call.name!r}, name it under `live`, or record it with --record."
            self._refuse("replay", call, f"Nothing answers this {what}.", advice=advice)

        def text(tool: str, id: str, args: Json) -> str:
            return pretty({"tool": tool, "call": stem(id), "args": self._shown(args)})

        def nearness(id: str) -> tuple[bool, bool, bool, float]:
            other = self.source.calls[id]
            words = (text(other.tool, id, other.args).split(), made.split())
            likeness = difflib.SequenceMatcher(None, *words).quick_ratio()
            return other.tool == call.name, stem(id) == stem(call.id), id not in used, likeness

        diff = ""
        if not self.trace.findings:  # only the first is shown
            made, used = text(call.name, call.id, args), +self._attempts
            id = max(self.source.calls, key=nearness)
            nearest = text(self.source.calls[id].tool, id, self.source.calls[id].args)
            diff = short_diff(("the nearest recorded call", "this call"), nearest, made)
        message = f"This {what} is not in the recording."
        self._refuse("replay", call, message, diff=diff, advice=_RECORD_AGAIN)

    def _refuse(self, kind: Kind, call: ToolCall, message: str, **details: Any) -> NoReturn:
        self.trace.report(kind, message, node=call.ctx.path, **details)
        raise Unanswerable(message) from None


def _caller(id: str) -> str:
    """Who calls which tool: an id without its arguments and its occurrence."""
    return stem(id).rpartition("-")[0]
