import shutil

import pytest
from playwright.async_api import async_playwright, expect

from bench.browser import chromium
from support.fleets import brisk, fleet  # noqa: F401


@pytest.fixture(scope="session")
def browser_address():
    """One browser for all tests. Each has an event loop of its own, and connects to it anew."""
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with chromium() as address:
        yield address


@pytest.fixture
async def page(browser_address):
    """A page that must raise no error, break no security policy and ask no other host."""
    expect.set_options(timeout=20_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.connect_over_cdp(browser_address)
        context = await browser.new_context(viewport={"width": 1280, "height": 800})
        page, complaints, asked = await context.new_page(), [], []
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and complaints.append(line.text))
        page.on("request", lambda request: asked.append(request.url))
        page.asked = asked
        yield page
        await context.close()
    assert not complaints
    assert all(url.startswith("http://127.0.0.1:") for url in asked)
