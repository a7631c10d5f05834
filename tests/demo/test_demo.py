"""The demo as a newcomer meets it, and as a real Prometheus sees it."""

import asyncio
import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import aiohttp
import pytest
import yaml

from support.command import environment
from support.wire import until

CONFIG = Path(__file__).parents[2] / "config"
LISTENING = re.compile(r'"Listening on".* address=(127[\d.:]+)\s')


async def says(demo, words):
    await until(lambda: words in "".join(demo.log), 60)
    return "".join(demo.log)


async def places(demo):
    return dict(re.findall(r"^(\w+): +(http://[\d.:]+)", await says(demo, "Ctrl-C"), re.MULTILINE))


async def fetch(url, method="GET", **options):
    async with aiohttp.request(method, url, raise_for_status=True, **options) as response:
        return await response.text()


@pytest.fixture
def prometheus(tmp_path):
    """`await prometheus(target)` starts one with the shipped rules, less their waits, and gives its URL."""
    started = []

    async def start(target):
        rules = (CONFIG / "prometheus/alerts.yml").read_text()
        (tmp_path / "alerts.yml").write_text(re.sub(r"for: \w+", "for: 1s", rules))
        settings = yaml.safe_load((CONFIG / "prometheus/prometheus.yml").read_text())
        settings["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        settings["scrape_configs"][0]["static_configs"] = [{"targets": [target]}]
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(settings))
        flags = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:0",
        ]
        log = tmp_path / "prometheus.log"
        with log.open("w") as output:
            started.append(subprocess.Popen(["prometheus", *flags], cwd=tmp_path, stderr=output))
        await until(lambda: LISTENING.search(log.read_text()), 60)
        return f"http://{LISTENING.search(log.read_text())[1]}"

    yield start
    for process in started:
        process.kill()
        process.wait()


async def wait_for_data(server, query):
    """An empty result is no data, and nor is one of NaN alone."""
    for _ in range(300):
        try:
            answer = json.loads(await fetch(f"{server}/api/v1/query", params={"query": query}))
            if any(series["value"][1] != "NaN" for series in answer["data"]["result"]):
                return
        except aiohttp.ClientError as error:
            answer = error
        await asyncio.sleep(0.1)
    pytest.fail(f"{query}: {answer}")


async def test_the_tour_tells_its_story_and_prometheus_sees_it(launch, prometheus, tmp_path):
    """One test, so that Prometheus starts up during the tour."""
    demo = await launch("demo", "--any-ports", "--fleet", TMPDIR=str(tmp_path))
    urls = await places(demo)
    server = shutil.which("prometheus") and await prometheus(urls["Metrics"].removeprefix("http://"))
    assert "<html" in await fetch(urls["Fleet"], headers={"Authorization": "Bearer demo"})
    story = await says(demo, "circuit closed route=products")
    steps = ["answers 503", "/products gets 200 from the cache", "circuit open route=products", "now works"]
    assert re.search(".*".join(steps), story, re.DOTALL)
    if server:
        await check_monitoring(server, urls["Service"])
    demo.signal(signal.SIGINT)
    assert await demo.exit_status() == 0
    assert not list(tmp_path.glob("sidefuse-demo-*"))
    if not server:
        pytest.skip("the tour passed, but prometheus is not installed")


async def test_the_command_that_it_suggests_works_where_sidefuse_is_not_on_the_path(launch, tmp_path):
    demo = await launch("demo", "--any-ports", "--no-tour", PATH=str(tmp_path), TMPDIR=str(tmp_path))
    line = re.search(r".* breaker force-open .*", await says(demo, "Ctrl-C"))[0]
    shell = await asyncio.create_subprocess_shell(line, env=environment(PATH=str(tmp_path)), cwd=tmp_path)
    assert await shell.wait() == 0
    await says(demo, "circuit forced_open")


async def check_monitoring(server, service):
    """The open-circuit alert fires, and every query of the Grafana dashboard has data."""
    await fetch(service + "/break", "POST")
    await wait_for_data(
        server, 'ALERTS{alertname="SidefuseCircuitOpen", route="products", alertstate="firing"}'
    )

    dashboard = json.loads((CONFIG / "grafana/dashboards/sidefuse.json").read_text())
    values = {each["name"]: each.get("allValue") for each in dashboard["templating"]["list"]}
    values["__rate_interval"] = "1m"
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    assert queries
    for query in queries:
        await wait_for_data(server, re.sub(r"\$(\w+)", lambda match: values[match[1]], query))
