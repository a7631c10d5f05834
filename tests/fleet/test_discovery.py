import pytest

from proxy.fleet import roster, targets
from proxy.upstream import watch
from support.fleets import Jvm, eventually, hystrix_command
from support.sidecars import TOKEN, WITH_TOKEN
from support.wire import until


@pytest.fixture(autouse=True)
def soon(monkeypatch):
    monkeypatch.setattr(watch, "_SOONEST", 0.02)


def port(url):
    return int(url.rpartition(":")[2])


async def test_each_address_of_a_name_is_a_member_until_it_is_gone(fleet, dns, origin_at, monkeypatch):
    monkeypatch.setattr(targets, "resolve", dns)
    first = await origin_at(401)
    second = await origin_at(401, host="127.0.0.2", port=first.port)
    dns.names["pods.test"] = ["127.0.0.1", "127.0.0.2"]
    watching = await fleet(dns=f"http://pods.test:{first.port}", every="50ms")
    await watching.until_states("refused", "refused")
    assert second.requests[0].header("host") == f"pods.test:{first.port}"

    del dns.names["pods.test"]
    view = await eventually(watching.view, lambda view: view["fleet"]["discovery"])
    assert view["fleet"]["discovery"] == "DNS for pods.test is failing: no such name."
    assert view["fleet"]["clusters"][0]["hosts"] == 2

    dns.names["pods.test"] = ["127.0.0.1"]
    view = await watching.until_states("refused", "gone")
    assert (view["fleet"]["discovery"], view["fleet"]["clusters"][0]["hosts"]) == ("", 1)
    done = await watching.ask("POST", "/api/breakers/main/force-open")
    assert len((await done.json())["results"]) == 1
    assert {each.head.method for each in second.requests} == {b"GET"}

    dns.names["pods.test"].append("127.0.0.2")
    await watching.until_states("refused", "refused")


async def test_eureka_metadata_gives_the_cluster_and_the_kind(
    fleet, registry, administered, origin, monkeypatch
):
    monkeypatch.setattr(roster, "_GONE_SHOWN_FOR", 0.05)
    jvm = await origin(Jvm(hystrix_command()).handle)
    sidecar = await administered(jvm, top=WITH_TOKEN)
    admin = {"sidefuse.admin_port": str(port(sidecar.admin_url))}
    registry.add("new.test", sidecar.port, status="STARTING")["metadata"] = {"cluster": "blue", **admin}
    registry.add("odd.test", sidecar.port)["metadata"] = {"cluster": "<b>", **admin}
    registry.add("old.test", port(jvm))
    source = {"url": registry.url, "app": "SHOP", "every": "50ms", "token": TOKEN}
    watching = await fleet(settings={"eureka": source | {"hystrix_path": "/actuator/hystrix.stream"}})

    assert (await watching.until_states("live", cluster="blue"))["routes"][0]["name"] == "main"
    view = await watching.until_states("live", cluster="shop")
    assert view["routes"][0]["name"] == "GetStock"
    assert [each["name"] for each in view["fleet"]["clusters"]] == ["blue", "shop"]

    del registry.instances[f"new.test:{sidecar.port}"]
    await eventually(
        watching.view, lambda view: [each["name"] for each in view["fleet"]["clusters"]] == ["shop"]
    )


async def test_a_sidecar_that_registers_itself_is_read_on_its_own_admin_port(
    fleet, registry, administered, raw_origin
):
    listen = f"listen: {{address: '127.0.0.1:0', eureka: {{url: '{registry.url}', app: shop}}}}"
    sidecar = await administered(await raw_origin(), top=f"{listen}\n{WITH_TOKEN}")
    await until(lambda: registry.instances)
    [record] = registry.instances.values()
    assert record["metadata"] == {"sidefuse.admin_port": str(port(sidecar.admin_url))}

    source = {"url": registry.url, "app": "SHOP", "every": "50ms", "token": TOKEN}
    watching = await fleet(settings={"eureka": source})
    assert (await watching.until_states("live", cluster="shop"))["routes"][0]["name"] == "main"
