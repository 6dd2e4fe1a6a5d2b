"""The reports of a check that fails, with markup in its state."""

import json
from pathlib import Path
from xml.etree.ElementTree import parse

import pytest
from support import accounts

MARKUP = "<img src=x onerror=alert(1)></td></table>]]>&amp; <script>alert(2)</script>"
REPORTS = ("--html", "r.html", "--junit", "r.xml", "--json-report", "r.json", "--fail-under", "90")


@pytest.fixture
def failed(project):
    project.flowc("compile", "shop.py", "--target", "langgraph", "--out", "out")
    project.edit("out/graph.py", "steps.node(tax)", "steps.node(stock)")
    file = project.scenarios(f"""
        - name: <b>bold</b>
          input: {{item: "{MARKUP}\\0\\uffff"}}
          stubs: {{quote: 3, email: sent}}
          answers: {{send: approve}}
    """)
    assert project.flowc("parity", file, "--compiled", "langgraph=out", *REPORTS).code == 1


@pytest.mark.usefixtures("failed")
def test_junit_and_json():
    root = parse("r.xml").getroot()
    assert (root.get("tests"), root.get("failures")) == ("4", "2")
    outcomes = {case.get("name"): case.find("failure") for case in root.iter("testcase")}
    assert outcomes["<b>bold</b>[adk]"] is None
    failure = outcomes["<b>bold</b>[langgraph]"]
    assert failure.get("message").startswith("At step 2, node 'tax', field 'notes'")
    assert failure.text.startswith("shop.scenarios.yaml:3\n")
    assert (MARKUP in failure.text, len(failure)) == (True, 0)
    assert "Missed label 'again' of shop.haggle" in outcomes["coverage"].text

    (scenario,) = json.loads(Path("r.json").read_text(encoding="utf-8"))["scenarios"]
    (finding,) = scenario["targets"]["langgraph"]["findings"]
    assert [finding[key] for key in ("kind", "step", "node")] == ["engines", 2, "tax"]
    assert scenario["targets"]["adk"]["turns"][0]["state"]["item"] == f"{MARKUP}\0\uffff"


@pytest.mark.usefixtures("failed")
def test_junit_has_the_attributes_that_jenkins_asks_for_and_no_others():
    totals = {"name", "tests", "failures", "errors"}
    found = {(element.tag, frozenset(element.attrib)) for element in parse("r.xml").iter()}
    assert found == {
        ("testsuites", frozenset(totals)),
        ("testsuite", frozenset({*totals, "skipped"})),
        ("testcase", frozenset({"classname", "name", "time"})),
        ("testcase", frozenset({"classname", "name"})),
        ("failure", frozenset({"message", "type"})),
    }


@pytest.mark.usefixtures("failed")
async def test_the_page_in_a_browser(page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    await page.goto(url := Path("r.html").resolve().as_uri())
    assert requests == [url]
    assert await page.locator("img, script").count() == 0
    assert MARKUP in await page.locator(".finding pre").inner_text()
    summary = await page.locator("#summary td").all_inner_texts()
    assert summary == ["shop: <b>bold</b>", "passed", "passed", "failed"]

    async def fill(selector):
        return await page.locator(f"{selector} rect").evaluate("e => getComputedStyle(e).fill")

    assert await page.locator(".diverged").get_attribute("data-node") == "tax"
    assert await fill(".diverged") != await fill("details [data-node=stock]")
    assert await page.locator(".coverage .edge.missed").count() == 2
    cells = page.locator(".steps tr", has=page.locator(".differs")).first.locator("td")
    boxes = [await cell.bounding_box() for cell in await cells.all()]
    assert len({box["x"] for box in boxes}) == 3
    assert len({box["y"] for box in boxes}) == 1
    assert [await cell.locator(".differs").count() for cell in await cells.all()] == [0, 0, 2]


def test_no_report_shows_what_a_model_hides(project):
    project.write(
        "a.scenarios.yaml",
        """
        flow: support.accounts:flow
        live: ["*"]
        scenarios:
          - {name: pays, answers: {charge: approve}, expect: {state: {password: "", cards: []}}}
    """,
    )
    ran = project.parity("a.scenarios.yaml", *REPORTS)
    assert ran.code == 1
    for text in (ran.out, *(Path(name).read_text("utf-8") for name in ("r.html", "r.json"))):
        accounts.check_hidden(text)
