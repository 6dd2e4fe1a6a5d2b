"""Scenario files: what they can say, and how they are read."""

import json
from pathlib import Path

import pytest
from support import money

from flowc import UsageError
from flowc_parity import check, load_scenarios

GOOD = """\
flow: shop.py
stubs: {email: sent}
scenarios:
  - name: 緑茶 for Zoë
    input: {item: 緑茶}
    stubs: {quote: 2}
    answers: {send: Approve}
    expect:
      state: {notes: [stock of 緑茶, tax]}
"""
AS_JSON = {
    "flow": "shop.py",
    "stubs": {"email": "sent", "quote": 2},
    "scenarios": [
        {
            "name": "緑茶 for Zoë",
            "input": {"item": "緑茶"},
            "answers": {"send": True},
            "expect": {"state": {"notes": ["stock of 緑茶", "tax"]}},
        }
    ],
}


async def findings(file):
    (scenario,) = load_scenarios(file)
    return [str(finding) for finding in (await check(scenario, ["langgraph"])).findings]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("kind", ["yaml", "json"])
async def test_files_as_people_save_them(project, kind, encoding, newline):
    text = GOOD if kind == "yaml" else json.dumps(AS_JSON, ensure_ascii=False, indent="\t")
    file = Path(f"shop.scenarios.{kind}")
    file.write_text(text, encoding=encoding, newline=newline)
    assert load_scenarios(file)[0].name == "緑茶 for Zoë"
    assert await findings(file) == []


@pytest.mark.parametrize("text", ["no", "NO", "on", "12:30", "2024-01-02"])
def test_text_that_looks_like_something_else_stays_text(project, text):
    project.write("a.scenarios.yaml", GOOD.replace("item: 緑茶", f"item: '{text}', note: {text}"))
    assert load_scenarios("a.scenarios.yaml")[0].input == {"item": text, "note": text}


BROKEN = {
    "misspelt key": (
        "    expect:",
        "    expects:",
        ":8: there is no key 'expects' here. Did you mean 'expect'?",
    ),
    "misspelt in expect": (
        "state:",
        "sate:",
        ":9: there is no key 'sate' here. Did you mean 'state'?",
    ),
    "misspelt at the top": (
        "scenarios:",
        "scenario:",
        ":3: there is no key 'scenario' here. Did you mean",
    ),
    "bare stub value": ("quote: 2", "quote: {price: 2}", ":6: a stub has no key 'price'"),
    "stub without outcome": (
        "quote: 2",
        "quote: {times: 2}",
        ":6: scenarios.stubs.quote: give either",
    ),
    "repeated key": (
        "    stubs: {quote: 2}",
        "    input: {}",
        ':6: found duplicate key "input". Keep one.',
    ),
    "tab": ("    answers", "\tanswers", ":7: a tab indents this line"),
    "no-break space": (
        "flow: ",
        "flow:\xa0",
        ":2: not valid YAML: mapping values are not allowed here, and line 1 has a no-break space",
    ),
    "misspelt target": (
        "scenarios:",
        "compiled: {langraph: out}\nscenarios:",
        ":3: compiled.langraph: There is no target 'langraph'.",
    ),
    "unclosed": ("{quote: 2}", "{quote: 2", ":7: not valid YAML: "),
    "colon in text": ("name: 緑茶", "name: tea: 緑茶", ":4: not valid YAML: put quotes round"),
    "no name": ("name: 緑茶 for Zoë", "resumes: 0", ":4: `name` is missing."),
    "wrong status": (
        "state: {",
        "status: ok\n      state: {",
        ":9: scenarios.expect.status: Input should be",
    ),
    "input beside turns": (
        "    answers",
        "    turns: [{}]\n    answers",
        ":4: scenarios: `answers` stands beside",
    ),
    "no such flow": (
        "shop.py",
        "shob.py",
        ":1: There is no file 'shob.py'. Did you mean 'shop.py'?",
    ),
    "same name": ("scenarios:", "scenarios:\n  - name: 緑茶 For zoë!", ":5: its name is too like"),
    "python tag": (
        "quote: 2",
        "quote: !!python/name:os.getcwd ''",
        ":6: not valid YAML: could not",
    ),
    "wrong tag": ("quote: 2", "quote: !!int two", ": not valid YAML: "),
    "alias in itself": ("{item: 緑茶}", "&a [*a]", " is nested too deeply"),
    "empty": (GOOD, "", ":1: a scenario file is a mapping"),
}


@pytest.mark.parametrize("mistake", BROKEN)
def test_a_broken_file_gets_its_line_and_cause(project, mistake):
    old, new, message = BROKEN[mistake]
    Path("a.scenarios.yaml").write_text(GOOD.replace(old, new), encoding="utf-8")
    with pytest.raises(UsageError) as raised:
        load_scenarios("a.scenarios.yaml")
    assert str(raised.value).startswith(f"a.scenarios.yaml{message}")


def test_a_broken_json_file_gets_its_line(project):
    project.write("a.scenarios.json", json.dumps(AS_JSON, indent=2).replace("expect", "expct"))
    with pytest.raises(UsageError, match=r"a.scenarios.json:16: there is no key 'expct'"):
        load_scenarios("a.scenarios.json")


def test_another_encoding_is_named(project):
    Path("a.scenarios.yaml").write_bytes(GOOD.replace("緑茶", "thé").encode("cp1252"))
    with pytest.raises(UsageError, match="yaml:4: this is not UTF-8"):
        load_scenarios("a.scenarios.yaml")


def test_aliases_cannot_blow_a_file_up(project):
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]" for n in range(1, 12)]
    project.write("a.scenarios.yaml", "\n".join(["l0: &l0 x", *levels]))
    with pytest.raises(UsageError, match="its aliases make over"):
        load_scenarios("a.scenarios.yaml")


WRONG = {
    "state": (
        "tax]}",
        "duty]}",
        "At step 2, node 'stock, tax', field 'notes': "
        "The value, last written here, is not as expected.\n"
        '--- expected\n+++ got\n  [\n    "stock of 緑茶",\n-   "duty"\n+   "tax"\n  ]',
    ),
    "true is not 1": ("state: {", "state: {tries: true, ", "field 'tries'"),
    "field": ("notes:", "note:", "The state has no field 'note'. Did you mean 'notes'?"),
    "contains": (
        "state: {notes: [stock of 緑茶, tax]}",
        "contains: {notes: stock}",
        'It does not contain "stock"',
    ),
    "visits": ("state: {", "visits: {haggle: 2}\n      state: {", "Its visits are 1, and not 2."),
    "steps": ("state: {", "steps: 9\n      state: {", "The run's steps are 4, and not 9."),
    "calls": (
        "state: {",
        "calls: {email: 0}\n      state: {",
        "The calls of 'email' are 1, and not 0.",
    ),
    "no failure": (
        "state: {",
        "error: {kind: node}\n      state: {",
        "The run is done, and not failed.",
    ),
    "failure": (
        "quote: 2",
        "quote: {raises: 'KeyError: gone'}",
        "At step 1, node 'price': The run failed (node): KeyError",
    ),
    "pause": (
        "{send: Approve}",
        "{}",
        "At step 4, node 'send': The run paused, and nothing answers it.",
    ),
    "unused answer": (
        "send: Approve",
        "send: approve, sned: deny",
        "The answer for 'sned' was not used. Did you mean 'send'?",
    ),
    "unused stub": ("quote: 2", "quote: 2, qoute: 3", "The stub 'qoute' was not used"),
    "unused reply": ("quote: 2", "quote: [2, 3]", "Stub 2 of 'quote' answered no call."),
    "stub of the wrong type": (
        "quote: 2",
        "quote: cheap",
        "The stub does not fit what 'quote' returns",
    ),
    "unknown exception": ("quote: 2", "quote: {raises: Oops}", "no such exception is loaded"),
    "unclear answer": ("send: Approve", "send: maybe", "Answer it with `approve` or `deny`."),
    "bad input": ("item: 緑茶", "itme: tea", "Did you mean 'item'?"),
}


@pytest.mark.parametrize("mistake", WRONG)
async def test_targets_that_agree_on_a_wrong_result_fail(project, mistake):
    old, new, message = WRONG[mistake]
    project.write("a.scenarios.yaml", GOOD.replace(old, new))
    (finding,) = await findings("a.scenarios.yaml")
    assert message in finding


async def test_an_injected_error_is_retried_fails_the_run_and_is_resumed(project):
    file = project.scenarios("""
        - name: down twice
          stubs:
            quote: [{raises: timeout}, {raises: "ConnectionError: down", times: 2}, 7]
          resumes: 1
          expect: {pending: send, state: {price: 7}}
    """)
    assert await findings(file) == []
    project.edit(file, "resumes: 1", "resumes: 0")
    project.edit(file, "{pending: send, state: {price: 7}}", "{error: {node: price, message: up}}")
    assert "The run failed (node): ConnectionError: down" in (await findings(file))[0]


async def test_scenarios_in_python(project):
    project.write(
        "shop.scenarios.py",
        """
        from shop import flow

        from flowc import Approve
        from flowc_parity import Scenario

        edited = Scenario(
            flow=flow,
            stubs={"quote": [ConnectionError("down"), lambda item: 2 * len(item)], "email": "ok"},
            answers={"send": Approve({"item": "mate"})},
            expect={"state": {"price": 6, "item": "mate"}},
        )
        """,
    )
    assert await findings("shop.scenarios.py") == []
    assert project.outbox == []


async def test_the_modules_deps_are_made_for_each_target(project):
    project.edit(
        "shop.py",
        "def tax(order):\n",
        "def deps():\n    return [1]\n\n\ndef tax(order, ctx):\n    ctx.deps.pop()\n",
    )
    project.write("a.scenarios.yaml", GOOD)
    assert await findings("a.scenarios.yaml") == []


def test_a_scenarios_numbers_keep_their_digits(project):
    gate, tool, question = money.replies(money.PAYMENT)
    project.write(
        "a.scenarios.yaml",
        f"""
        flow: support.money:flow
        live: [pay]
        scenarios:
          - name: books
            input: {{payment: {money.PAYMENT}}}
            answers: {{"books:take:1:gate": {gate}, pay: {tool}, take: {question}}}
            expect: {{state: {{seen: {[money.SEEN] * 4}}}}}
    """,
    )
    assert (ran := project.parity("a.scenarios.yaml")).code == 0, ran


def test_the_paths_of_deps_and_executor_start_from_the_file(project):
    project.edit("shop.py", "def tax(order):", "def tax(order, ctx):")
    project.edit("shop.py", '{"notes": "tax"}', '{"notes": ctx.deps}')
    project.write("fakes.py", "deps = executor = 'of the working directory'")
    project.write(
        "checks/fakes.py",
        """
        from flowc import Executor

        deps, executor = "beside the file", Executor(before_tool=lambda call: 7)
        """,
    )
    text = """
        flow: ../shop.py
        deps: fakes.py:deps
        scenarios:
          - name: faked
            executor: fakes.py:executor
            expect: {pending: send, state: {price: 7}, contains: {notes: beside the file}}
    """
    project.write("checks/shop.scenarios.yaml", text)
    assert project.parity("checks").code == 0
    project.edit("checks/shop.scenarios.yaml", "fakes.py:deps", "fake.py:deps")
    ran = project.parity("checks")
    assert (ran.code, "shop.scenarios.yaml:4" in ran.err, "'fakes.py'?" in ran.err) == (
        2,
        True,
        True,
    )
