"""Which of an attempt's calls the next attempt makes again. All the others replay."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Sequence
from itertools import filterfalse

from flowc.kernel.calls import Call, following, preceding
from flowc.kernel.entries import Entries
from flowc.kernel.journal import RETRY, has_result
from flowc.kernel.raised import chain


def note_what_to_repeat(scope: Entries, calls: list[Call], failure: BaseException | None) -> None:
    """Journals which calls a resume makes again, and which a retry does, if the work has one."""
    if all(call.error is None and call.kind not in ("model", "turn") for call in calls):
        return
    journal, links = scope.session.journal, list(chain(failure))

    def keys(again: list[Call]) -> tuple[list[str], list[str]]:
        # While it has yet to come to some of its calls, those may rest on what has replayed.
        if scope.awaits_calls:
            again = [c for c in again if not c.replayed or (_has_failed(c) and c.error in links)]
        return [c.key for c in again], [c.key for c in filter(following(again), calls)]

    # A tool that was cut off with the work itself may have had its effect too.
    is_cut_off = isinstance(failure, asyncio.CancelledError)
    acted = [
        call
        for call in calls
        if call.kind == "tool" and not call.cleans_up
        if has_result(scope.entry(call)) or (is_cut_off and not _has_failed(call))
    ]
    if failure is not None:
        again, loose = keys(_failed_with(failure, calls, acted))
        journal.forget(scope.id, again, loose)
        for call in calls if scope.awaits_calls else ():
            if call.replayed and call.key in again:  # the calls that are awaited come after it
                journal.update(scope.id_of(call), rerun=True)
    again, loose = keys(_to_retry(calls, acted))
    if again:
        journal.put(f"{scope.id}:{RETRY}", {"again": again, "loose": loose})


def _failed_with(
    failure: BaseException, calls: Sequence[Call], acted: Iterable[Call]
) -> list[Call]:
    """The calls that any later attempt makes again: those that brought the work down.

    An error that the node caught and went on from is not among them. It replays.
    """
    links = set(map(id, chain(failure)))
    failed = [call for call in calls if call.error is not None]
    escaped = [call for call in failed if id(call.error) in links]
    # A failure inside an `except` block has the caught error behind it, without being its doing.
    acted_on, overtaken = preceding(acted), preceding(escaped)
    is_cut_off = not isinstance(failure, Exception)
    causes = {
        call
        for call in escaped
        if not (overtaken(call) and acted_on(call)) and (_was_cancelled(call) or not is_cut_off)
    }
    has_failed_call = not all(map(_was_cancelled, causes))
    went_on = preceding(call for call in calls if not call.cleans_up)
    return [
        call
        for call in failed
        if call in causes or ((has_failed_call or _was_cancelled(call)) and not went_on(call))
    ]


def _to_retry(calls: Sequence[Call], acted: Iterable[Call]) -> list[Call]:
    """The failed calls and model calls that a retry makes again: those that no tool rests on.

    If one of the others ended differently, the node could repeat a tool in other words.
    """
    effects = [call for call in calls if call.kind in ("tool", "ask") and not call.cleans_up]
    models = [call for call in calls if call.kind in ("model", "turn")]
    # A reply can reach a parallel branch unseen, so it is asked for again only after all effects.
    last_effects = list(filterfalse(preceding(effects), effects))
    acted_on = {
        call
        for call in models
        if call.error is None and not all(map(preceding([call]), last_effects))
    }
    rested_on = preceding([*acted, *acted_on])
    doubtful = dict.fromkeys([*models, *(call for call in calls if call.error is not None)])
    return [call for call in doubtful if call not in acted_on and not rested_on(call)]


def _was_cancelled(call: Call) -> bool:
    return not isinstance(call.error, Exception)


def _has_failed(call: Call) -> bool:
    return isinstance(call.error, Exception)
