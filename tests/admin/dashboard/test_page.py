"""The page, in a real browser."""

import asyncio
import json
import re

import aiohttp
from aiohttp import web
from playwright.async_api import expect

from support.fleets import FLEET_TOKEN, Jvm, hystrix_command
from support.sidecars import TOKEN, WITH_TOKEN
from support.wire import until

MARKUP = "<img src=x onerror=alert(1)><b id=planted>"


async def sign_in(page, url, token):
    await page.goto(url)
    await page.get_by_label("Token").fill(token)
    await page.keyboard.press("Enter")


def row(page, route):
    return page.locator(f'details[data-route="{route}"]')


def state(page, route):
    return row(page, route).locator("summary .chip")


async def act(page, title):
    await page.locator("#routes").get_by_role("button", name=title).click()
    await page.locator("dialog").get_by_role("button", name=title).click()


async def test_break_the_demo_then_force_and_reset_its_circuit(page, launch):
    demo = await launch("demo", "--no-tour", "--any-ports")
    await until(lambda: any("Service:" in line for line in demo.log), 30)
    places = dict(re.findall(r"^(\w+): +(http\S+)", "".join(demo.log), re.MULTILINE))

    async def service(mode):
        async with aiohttp.request("POST", f"{places['Service']}/{mode}", raise_for_status=True):
            pass

    await sign_in(page, places["Dashboard"], "wrong")
    await expect(page.get_by_text("That token was refused")).to_be_visible()
    await sign_in(page, places["Dashboard"], "demo")
    await expect(state(page, "products")).to_have_text("Closed")

    await service("break")
    await expect(state(page, "products")).to_have_text("Open")
    await expect(row(page, "products")).to_contain_text(re.compile(r"Opened because \d+ of \d+ calls failed"))
    await row(page, "products").locator("summary").click()
    await act(page, "Force open")
    await expect(state(page, "products")).to_have_text("Forced open")
    await expect(row(page, "products")).to_contain_text("for another 10m")
    await service("heal")
    await act(page, "Reset")
    await expect(state(page, "products")).to_have_text("Closed")
    await expect(row(page, "products")).to_contain_text("an operator reset it")
    assert not any("demo" in url for url in page.asked)
    assert await page.context.cookies() == []

    demo.signal()
    await expect(page.get_by_role("alert")).to_contain_text("Stale. The server cannot be reached")


async def test_by_keyboard_alone_with_troubled_routes_first(page, administered, raw_origin):
    origin = await raw_origin()
    routes = [{"name": f"r{n}", "match": {"path": f"/{n}"}, "upstream": origin.url} for n in range(200)]
    sidecar = await administered(policy=f"routes: {json.dumps(routes)}\n{WITH_TOKEN}")
    await sign_in(page, sidecar.admin_url, TOKEN)
    await expect(state(page, "r0")).to_have_text("Closed")

    await page.keyboard.type("/r199")
    await expect(page.locator("details")).to_have_count(1)
    for keys, then in (
        (["Tab", "Enter"], page.get_by_text("Recent transitions")),
        (["Tab", "Enter"], page.get_by_role("heading", name="Force open: r199")),
        (["Tab", "Tab", "Enter"], state(page, "r199").get_by_text("Forced open")),
    ):
        for key in keys:
            await page.keyboard.press(key)
        await expect(then).to_be_visible()
    await expect(row(page, "r199").get_by_role("button", name="Force open")).to_be_focused()

    await page.get_by_label("Filter routes").clear()
    await expect(page.locator("details").first).to_have_attribute("data-route", "r199")
    await page.set_viewport_size({"width": 360, "height": 700})
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360


async def test_without_a_token_it_is_read_only_and_a_silent_server_makes_it_stale(
    page, administered, raw_origin
):
    sidecar = await administered(await raw_origin())
    await page.emulate_media(color_scheme="dark")
    await page.goto(sidecar.admin_url)
    await row(page, "main").locator("summary").click()
    await expect(page.get_by_role("button", name="Force open")).to_be_disabled()
    await expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    await page.get_by_role("button", name="Light").click()
    await expect(page.locator("html")).to_have_attribute("data-theme", "light")

    asked, answering = asyncio.Event(), asyncio.Event()

    async def hold(route):
        asked.set()
        await answering.wait()
        await route.continue_()

    await page.route("**/api/view*", hold)
    await until(asked.is_set)
    await page.evaluate("{ const now = Date.now; Date.now = () => now() + 4000; } 0")
    await expect(page.get_by_role("alert")).to_contain_text("Stale. The server is not answering")
    answering.set()
    await expect(page.locator("#pulse")).to_have_text("Live")
    await page.unroute_all(behavior="wait")


async def test_a_cluster_counts_its_hosts_and_shows_outside_text_as_text(
    page, fleet, administered, raw_origin, origin
):
    upstream = await raw_origin()
    sidecars = [await administered(upstream, top=WITH_TOKEN) for _ in range(3)]
    await sidecars[0].ask("POST", "/api/breakers/main/force-open")
    status = await (await sidecars[0].ask("GET", "/api/status")).json()
    status |= {"host": MARKUP, "version": MARKUP}
    status["routes"][0] |= {"name": "odd", "upstream": "__proto__"}
    status["routes"][0]["breaker"] |= {"summary": MARKUP, "rule": MARKUP}

    async def odd(request):
        return web.json_response(status)

    jvm = await origin(Jvm(hystrix_command(name=MARKUP, group=MARKUP)).handle) + "/hystrix.stream"
    others = [jvm, await origin(odd), (await raw_origin(b"rubbish\r\n\r\n")).url]
    view = await fleet(*[each.admin_url for each in sidecars], *others, token=TOKEN)
    await sign_in(page, view.url, FLEET_TOKEN)

    await expect(state(page, "main")).to_have_text("1 of 3 forced open")
    await expect(page.locator("#totals")).to_contain_text("5 of 6")
    await expect(page.locator("#hosts")).to_contain_text("garbled")
    await row(page, "odd").locator("summary").click()
    await expect(row(page, "odd").locator("dl").first).to_contain_text(MARKUP)
    await expect(row(page, MARKUP).locator(".name")).to_have_text(MARKUP)
    await expect(page.locator("#planted")).to_have_count(0)

    await row(page, "main").locator("summary").click()
    await expect(row(page, "odd").get_by_role("button")).to_have_count(0)
    await act(page, "Force open")
    await expect(page.locator("dialog")).to_contain_text("Done on 3 of 4 hosts")
    await page.get_by_role("button", name="Close", exact=True).click()
    await expect(state(page, "main")).to_have_text("3 of 3 forced open")

    await row(page, "main").get_by_role("link", name=sidecars[1].admin_url.removeprefix("http://")).click()
    await expect(state(page, "main")).to_have_text("Forced open")
    await act(page, "Reset")
    await expect(page.locator("dialog")).to_contain_text("Done on 1 of 1 hosts")
    assert [each.breaker.state for each in sidecars] == ["forced_open", "closed", "forced_open"]
