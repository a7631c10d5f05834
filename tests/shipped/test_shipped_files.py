"""The files under config/, and docker-compose.yml."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from proxy.config.advice import warnings
from proxy.config.loader import load_policy, parse_policy

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "config"


def passes(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["policy.yaml", "inbound.yaml", "outbound.yaml", "compose/policy.yaml"])
def test_an_example_policy_loads_without_a_warning(name, monkeypatch):
    for variable in ("SIDEFUSE_TOKEN", "PAYMENTS_KEY", "ASSISTANT_KEY"):
        monkeypatch.setenv(variable, "secret")
    assert not list(warnings(load_policy(CONFIG / name)))


def test_compose_publishes_on_loopback_and_waits_out_the_shutdown():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    assert all(port.startswith("127.0.0.1:") for each in services.values() for port in each.get("ports", []))
    shutdown = load_policy(CONFIG / "compose/policy.yaml").shutdown
    assert int(services["sidecar"]["stop_grace_period"].removesuffix("s")) > shutdown.delay + shutdown.timeout


def test_the_pod_waits_out_the_shutdown_of_its_policy():
    config_map, deployment, _ = yaml.safe_load_all((CONFIG / "kubernetes/shop.yaml").read_text())
    shutdown = parse_policy(config_map["data"]["policy.yaml"]).shutdown
    pod = deployment["spec"]["template"]["spec"]
    pause = pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["terminationGracePeriodSeconds"] > pause + shutdown.delay + shutdown.timeout


def test_the_pod_has_the_memory_that_the_docs_ask_for():
    config_map, deployment, _ = yaml.safe_load_all((CONFIG / "kubernetes/shop.yaml").read_text())
    policy = parse_policy(config_map["data"]["policy.yaml"])
    limit = deployment["spec"]["template"]["spec"]["initContainers"][0]["resources"]["limits"]["memory"]
    calls = policy.limits.most_calls
    needed = 64 * 2**20 + 1.5 * policy.limits.buffers + policy.stores.cache.max_size + 24 * 2**10 * calls
    assert int(limit.removesuffix("Mi")) * 2**20 >= needed
    assert f"that is {needed / 2**20:.0f} MiB" in (ROOT / "docs/memory.md").read_text()


def test_compose_accepts_its_file():
    passes("docker-compose", "--profile", "stores", "config", "--quiet")


def test_the_manifest_fits_the_schema():
    passes("kubernetes-validate", "--strict", "--kubernetes-version", "1.30", "config/kubernetes/shop.yaml")


def test_promtool_accepts_the_rules_and_they_fire_when_they_should():
    passes("promtool", "check", "config", "config/prometheus/prometheus.yml")
    passes("promtool", "test", "rules", "tests/shipped/alerts.yml")


async def test_every_metric_is_documented_and_every_one_that_is_named_exists(running, raw_origin):
    route, top = "idempotent: key\nfallback: [cache: {}, queue: {}]", "stores: {queue: {path: queue.db}}"
    sidecar = await running(await raw_origin(), route, top)
    served = set(re.findall(r"# TYPE (sidefuse_\w+)", await (await sidecar.ask("GET", "/metrics")).text()))

    def named_in(path):
        return {name.removesuffix("_bucket") for name in re.findall(r"sidefuse_\w+", path.read_text())}

    assert named_in(ROOT / "docs/monitoring.md") == served
    assert named_in(CONFIG / "prometheus/alerts.yml") <= served
    assert named_in(CONFIG / "grafana/dashboards/sidefuse.json") <= served
