import json
import re

import pytest
from playwright.async_api import expect
from support import canvases as c
from support.browser import page  # noqa: F401
from support.served_flows import asking, gated
from support.serving import served

from flowc.serve import Access

MARKUP = '<img src=x onerror="alert(1)"><b>tea</b>'
expect.set_options(timeout=60_000)


@pytest.fixture
async def tab(page):  # noqa: F811
    """The page, which must keep to its security policy and to its own server."""
    troubles = []
    page.on("console", lambda line: "Security Policy" in line.text and troubles.append(line.text))
    local = re.compile(r"http://127\.0\.0\.1:|data:")
    page.on("request", lambda sent: local.match(sent.url) or troubles.append(sent.url))
    yield page
    assert not troubles


async def start(tab, flow, **fields):
    await tab.get_by_role("link", name="New run").click()
    await tab.get_by_label("Flow", exact=True).select_option(label=flow)
    for summary in await tab.get_by_text("Other fields").all():
        await summary.click()
    for name, value in fields.items():
        await tab.get_by_label(name, exact=True).fill(value)
    await press(tab, "Start")


async def press(tab, name):
    await tab.get_by_role("button", name=name, exact=True).click()


async def has_status(tab, node, status):
    await expect(tab.locator(f'[data-id="{node}"]')).to_have_attribute("data-status", status)


async def test_a_flow_is_started_watched_approved_and_read(tab, tmp_path):
    async with served(gated, asking) as client:
        await tab.goto(client.url)
        await start(tab, "gated", item=MARKUP, count="many")
        await expect(tab.get_by_role("alert")).to_have_text("count must be a number.")
        await tab.get_by_label("count", exact=True).fill("2")
        await tab.get_by_label("wait_for", exact=True).fill(str(tmp_path / "go"))
        await press(tab, "Start")
        await has_status(tab, "check", "succeeded")
        await has_status(tab, "price", "running")
        (tmp_path / "go").touch()
        await has_status(tab, "pay", "paused")
        await expect(tab.locator(".request")).to_contain_text(MARKUP)
        await tab.get_by_text("Changes or a reason").click()
        await tab.get_by_label("Changes").fill(f'{{"total": {2**70 + 1}}}')
        await press(tab, "Approve")
        await expect(tab.locator("#outcome")).to_contain_text(f"{MARKUP} for {2**70 + 1}")
        await expect(tab.locator("#runs .badge")).to_have_text("succeeded")
        await tab.get_by_text("charge", exact=True).last.click()
        await expect(tab.locator(".record[open]")).to_contain_text(MARKUP)
        assert await tab.locator("img").count() == 0

        await start(tab, "gated", item="tea")
        await press(tab, "Deny")
        await expect(tab.locator("#outcome .error")).to_have_text("It was denied.")

        await start(tab, "asking", item="tea")
        await expect(tab.locator(".request")).to_contain_text("How many?")
        await press(tab, "Cancel")
        await press(tab, "Try again")
        await tab.get_by_label("Answer").fill("1.5")
        await press(tab, "Send")
        await expect(tab.get_by_role("alert")).to_contain_text("Invalid answer")
        await tab.get_by_label("Answer").fill("41")
        await press(tab, "Send")
        await expect(tab.locator("#outcome")).to_contain_text("count41")


async def test_a_canvas_and_the_docs_work_behind_a_token(tab):
    body = c.node("v-1", "variable", {"i": c.ref("l_locals.item")}, title=MARKUP)
    canvas = c.canvas(c.start(), c.loop("l", "s.x", body, i=c.ref("v-1.i")), c.end(x=c.ref("l.i")))
    async with served(gated, access=Access(token="open-sesame")) as client:
        await tab.goto(client.url)
        for token in ("wrong", "open-sesame"):
            await tab.get_by_label("Token").fill(token)
            await press(tab, "Enter")
        await start(tab, "A FlowGram canvas…", Canvas=json.dumps(canvas), Inputs='{"x": [7, 8]}')
        await has_status(tab, "v-1", "succeeded")
        await tab.locator('[data-id="v-1"]').click()
        await expect(tab.locator(".record b")).to_have_text(["v-1[0]", "v-1[1]"])
        assert await tab.locator("img").count() == 0
        await tab.get_by_role("link", name="API docs").click()
        await tab.get_by_text("Start gated").click()
        await expect(tab.locator(".opblock-body")).to_contain_text('"wait_for"')
