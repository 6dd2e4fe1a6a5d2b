"""The checks themselves: each fault that is put in on purpose must be found."""

import dataclasses
import re
import runpy

import pytest

from flowc.kernel.frame import Frame
from flowc.kernel.position import Position
from flowc.targets import find_target
from flowc_parity.canonical import CASES, check_case
from flowc_parity.random_flows import check_random

BY_NAME = {case.name: case for case in CASES}


def edit_generated_code(monkeypatch, target, pattern, replacement):
    kind = type(find_target(target))
    generate = kind.generate

    def broken(self, source):
        project = generate(self, source)
        files = {name: re.sub(pattern, replacement, text) for name, text in project.files.items()}
        return dataclasses.replace(project, files=files)

    monkeypatch.setattr(kind, "generate", broken)


@pytest.mark.parametrize("engine", ["langgraph", "adk"])
@pytest.mark.parametrize(
    ("pattern", "replacement", "case", "finding"),
    [
        (r"Merge\.sum", "Merge.last", "natural_exit_at_the_cap", "loop_limit"),
        (r"Merge\.replace", "Merge.last", "equal_writes_conflict", "status: expected 'failed'"),
        (r"max_loops=3", "max_loops=2", "exhausted", "steps: expected 5, got 4"),
        (r"pause=True", "pause=False", "approved", "status: expected 'paused', got 'done'"),
        (r"retries=2", "retries=1", "retries_succeed", "ran: expected {'a': 3}, got {'a': 2}"),
    ],
)
async def test_a_fault_in_generated_code(monkeypatch, engine, pattern, replacement, case, finding):
    edit_generated_code(monkeypatch, engine, pattern, replacement)
    assert finding in "\n".join(await check_case(BY_NAME[case], engine))


def reverse_the_merge_order(monkeypatch):
    commit = Frame.commit
    monkeypatch.setattr(Frame, "commit", lambda self, outcomes: commit(self, outcomes[::-1]))


def forget_finished_siblings(monkeypatch):
    monkeypatch.setattr(Frame, "recall", lambda self, name: None)


def release_joins_at_once(monkeypatch):
    monkeypatch.setattr("flowc.kernel.frame.ready_among", lambda graph, pending: sorted(pending))


def never_restart_inner_loops(monkeypatch):
    advance = Position.advance

    def broken(self, graph, moves):
        before = dict(self.loops)
        changed = advance(self, graph, moves)
        self.loops = before | self.loops
        return {name: self.loops[name] for name in changed if name in self.loops}

    monkeypatch.setattr(Position, "advance", broken)


async def test_a_reversed_merge_order(monkeypatch, target):
    reverse_the_merge_order(monkeypatch)
    assert await check_case(BY_NAME["fan_out"], target) == [
        "state.log: expected ['a', 'b', 'c', 'd'], got ['a', 'd', 'c', 'b']"
    ]


@pytest.mark.parametrize(
    ("fault", "case"),
    [
        (forget_finished_siblings, "siblings_finish_and_are_kept"),
        (release_joins_at_once, "chained_joins"),
        (never_restart_inner_loops, "an_inner_loop_starts_afresh"),
    ],
)
async def test_a_fault_in_the_kernel_which_every_target_would_share(monkeypatch, fault, case):
    fault(monkeypatch)
    assert await check_case(BY_NAME[case], "local")


def test_a_random_failure_is_shrunk_to_a_program_that_shows_it(monkeypatch, tmp_path):
    program = tmp_path / "failure.py"
    with monkeypatch.context() as patch:
        reverse_the_merge_order(patch)
        failure = check_random(200, 1, ["local"])
        program.write_text(str(failure), encoding="utf-8")
        with pytest.raises(SystemExit) as broken:
            runpy.run_path(str(program), run_name="__main__")
    assert (
        len(re.findall(r"(?m)^f\w*\.(node|join)\(", failure.source)) == 3
    )  # a fork needs no fewer
    assert broken.value.code == "\n".join(failure.differences)
    with pytest.raises(SystemExit) as mended:
        runpy.run_path(str(program), run_name="__main__")
    assert mended.value.code is None


def test_a_random_failure_names_its_target(monkeypatch):
    edit_generated_code(monkeypatch, "langgraph", r"Merge\.sum", "Merge.last")
    assert check_random(200, 1, ["local", "langgraph"]).target == "langgraph"
