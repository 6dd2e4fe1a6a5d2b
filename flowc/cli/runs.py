"""`flowc runs`: what a store holds. None of it needs the flow."""

import asyncio
import dataclasses
import re
import time
from collections.abc import Iterator
from typing import Annotated, Any, get_args

from typer import Argument, Context, Option, Typer

from flowc.cli.options import JsonOption, RunArgument, StoreOption, command_store, stored_run
from flowc.cli.output import print_json, print_table
from flowc.cli.pruning import delete_runs, prunable
from flowc.errors import UsageError, did_you_mean
from flowc.kernel.progress import Progress
from flowc.kernel.records import Record
from flowc.kernel.result import Status
from flowc.stores.base import RunInfo, Store
from flowc.targets import LOCAL, find_target
from flowc.terminal import counted, describe_request, escaped, one_line, say

runs = Typer()
FlowFilter = Annotated[str | None, Option("--flow", metavar="NAME", help="Only this flow's runs.")]
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


@runs.callback(invoke_without_command=True)
def _list_by_default(context: Context, store: StoreOption = None, json: JsonOption = False) -> None:
    """List, show, cancel and prune stored runs. By itself, it lists them."""
    if context.invoked_subcommand is None:
        list_runs(store=store, json=json)
    else:
        context.default_map = {context.invoked_subcommand: {"store": store, "json": json}}


@runs.command("list")
def list_runs(
    flow: FlowFilter = None,
    thread: Annotated[str | None, Option(metavar="ID", help="Only this thread's runs.")] = None,
    status: Annotated[str | None, Option(metavar="S", help="Such as paused or crashed.")] = None,
    limit: Annotated[int, Option(metavar="N", min=0, help="The most to list; 0 for all.")] = 50,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """List runs, newest first."""
    if status not in (None, *get_args(Status)):
        raise UsageError(f"There is no status {status!r}. {did_you_mean(status, get_args(Status))}")
    opened, live = command_store(store, create=False), status in ("running", "crashed")
    stored = opened.runs(
        flow=flow,
        thread=thread,
        statuses=["running"] if live else [status] if status else [],
        limit=None if live or not limit else limit + 1,
    )
    found = [run for info in stored if status in (None, (run := _heading(opened, info))["status"])]
    shown = found[: limit or None]
    if json:
        print_json({"runs": shown})
    elif shown:
        columns = ("run_id", "flow", "target", "status", "thread")
        rows = [[*(run[key] or "" for key in columns), _when(run["updated"])] for run in shown]
        print_table(["RUN", "FLOW", "TARGET", "STATUS", "THREAD", "UPDATED"], rows)
    else:
        say("There are no runs.")
    if len(found) > len(shown):
        say(f"These are the newest {limit}. For all, give --limit 0.")


@runs.command()
def show(run_id: RunArgument, store: StoreOption = None, json: JsonOption = False) -> None:
    """Show a run's timeline, pending requests and ledger."""
    opened = command_store(store, create=False)
    run, records = _heading(opened, stored_run(opened, run_id)), opened.records(run_id)
    timeline = list(_timeline(records))
    ledger = Progress.of(record for record in records if record["type"] == "call").ledger
    if json:
        return print_json(run | {"timeline": timeline, "ledger": ledger})
    thread = f", thread {run['thread']}" if run["thread"] else ""
    print(one_line(f"Run {run_id}: {run['status']} (flow {run['flow']}, {run['target']}{thread})"))
    print()
    rows = [[_when(moment["at"]), moment["event"], moment["detail"]] for moment in timeline]
    print_table(["TIME", "EVENT", "DETAIL"], rows)
    for request in run["pending"]:
        print(escaped(f"\nPending: {request['id']}\n{describe_request(request)}"))
    if ledger:
        print()
        headings = ["TOOL", "CALL", "OUTCOME", "ATTEMPTS", "SECONDS", "TOKENS", "COST"]
        print_table(headings, [_ledger_row(entry) for entry in ledger])
        print(f"{counted(len(ledger), 'call')}, costing {sum(e['cost'] for e in ledger):g}.")


@runs.command()
def cancel(run_id: RunArgument, store: StoreOption = None) -> None:
    """Stop a run, in whichever process it runs. What had finished is kept."""
    opened = command_store(store, create=False)
    stored_run(opened, run_id)
    while (release := opened.claim(run_id, wait=0.1)) is None:
        opened.request_cancel(run_id)
    try:
        info = opened.cancel_claimed(stored_run(opened, run_id), time.time())
    finally:
        release()
    if info.status != "canceled":
        raise UsageError(f"Run {run_id!r} is already {info.status}, so there is nothing to cancel.")
    if info.target != LOCAL:
        asyncio.run(find_target(info.target).cancel_run(opened, run_id))
    print(f"Run {run_id} is canceled.")


@runs.command()
def prune(
    run_ids: Annotated[
        list[str] | None, Argument(metavar="[RUN_ID]...", help="Only these runs.")
    ] = None,
    flow: FlowFilter = None,
    older_than: Annotated[
        str | None, Option(metavar="AGE", help="Only runs unchanged for this long: 90m, 12h, 30d.")
    ] = None,
    everything: Annotated[
        bool, Option("--all", help="Also unfinished runs, and those that threads remember.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would go.")] = False,
    store: StoreOption = None,
) -> None:
    """Delete runs that are done, denied or canceled, except each thread's last finished one."""
    before = time.time() - _seconds(older_than) if older_than is not None else float("inf")
    opened = command_store(store, create=False)
    named = {stored_run(opened, run_id).run_id for run_id in run_ids or ()}
    stored = opened.runs(flow=flow)
    asked = {r.run_id for r in stored if r.updated <= before and (not named or r.run_id in named)}
    chosen = [run for run in (stored if everything else prunable(stored)) if run.run_id in asked]
    if dry_run:
        gone = [run.run_id for run in chosen if opened.status(run) != "running"]
        print(*gone, f"Would delete {counted(len(gone), 'run')}.", sep="\n")
    else:
        if gone := asyncio.run(delete_runs(opened, chosen)):
            opened.compact()
        print(f"Deleted {counted(len(gone), 'run')}.")
    if kept := len(asked) - len(gone):
        why = "running" if everything else "unfinished, or remembered by a thread (see --all)"
        print(f"Kept {kept}: {why}.")


def _heading(store: Store, info: RunInfo) -> dict[str, Any]:
    shown = (f.name for f in dataclasses.fields(info) if f.name not in ("shape", "revision"))
    return {name: getattr(info, name) for name in shown} | {"status": store.status(info)}


def _timeline(records: list[Record]) -> Iterator[dict[str, Any]]:
    started = False
    for record in records:
        if record["type"] == "step":
            event, detail = f"step {record['step']}", ", ".join(record["nodes"])
        elif record["type"] == "status":
            event, error = record["status"], record["error"] or {}
            detail = ": ".join(filter(None, map(error.get, ("path", "kind", "message"))))
            if event == "running":
                event, started = "resumed" if started else "started", True
        else:
            continue
        yield {"at": record["at"], "event": event, "detail": detail}


def _ledger_row(entry: dict[str, Any]) -> list[object]:
    named = [entry[key] for key in ("tool", "call_id", "outcome", "attempts")]
    tokens = entry["input_tokens"] + entry["output_tokens"]
    return [*named, f"{entry['duration']:.3f}", tokens, f"{entry['cost']:g}"]


def _when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def _seconds(age: str) -> float:
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", age)):
        raise UsageError(
            f"--older-than {age!r} needs a number and a unit: s, m, h, d or w, as in 30d."
        )
    return float(found[1]) * _SECONDS[found[2]]
