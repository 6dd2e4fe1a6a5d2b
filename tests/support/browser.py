"""Headless Chromium. A test module gets the fixture with `from support.browser import page`."""

import pytest
from playwright.async_api import async_playwright

from support import program


@pytest.fixture
async def page():
    """A page that fails the test if a script throws or opens a dialog. It is for async tests."""
    troubles = []

    async def refuse(dialog):
        troubles.append(f"dialog: {dialog.message}")
        await dialog.dismiss()

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program("chromium"))
        page = await browser.new_page(viewport={"width": 1280, "height": 900})
        page.on("pageerror", lambda error: troubles.append(f"script: {error}"))
        page.on("dialog", refuse)
        yield page
        await browser.close()
    assert not troubles
