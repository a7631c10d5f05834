"""`sidefuse queue` and /api/queue, against a running sidecar."""

import json

import pytest

from support.sidecars import WITH_TOKEN
from support.stores import QUEUE_FILE, depth, metric, queue_route, stored
from support.wire import until


@pytest.fixture
async def with_dead_letters(administered, raw_origin):
    upstream = await raw_origin(400)
    running = await administered(upstream, queue_route("on: always"), WITH_TOKEN + QUEUE_FILE)
    secrets = {"Authorization": "hunter2", "X-Unheard-Of": "hunter2"}
    answers = [
        await running.call("POST", f"/{n}?access_token=hunter2", secrets, b"hunter2") for n in range(3)
    ]
    await until(lambda: metric(running, "sidefuse_queue_dead_letters", state="dead") == 3)
    return running, upstream, [answer.json()["id"] for answer in answers]


async def test_an_operator_lists_drops_and_retries_dead_letters(with_dead_letters):
    running, upstream, ids = with_dead_letters
    assert (await running.metrics())['sidefuse_queue_dead_letters{route="main",state="dead"}'] == 3
    lines = (await running.command("queue", "list", "--limit", "2")).stdout.splitlines()
    assert lines[0] == "main: 0 waiting, 3 dead, 0 superseded"
    assert lines[3].split()[:5] == [ids[0], "main", "dead", "400", "1"]
    assert lines[3].endswith("POST /0?access_token=***")
    assert lines[5].startswith("There are more")

    listing = (await running.command("queue", "list", "--json", "--state", "dead")).stdout
    assert "hunter2" not in listing
    assert [write["headers"]["x-unheard-of"] for write in json.loads(listing)["writes"]] == ["***"] * 3

    assert (await running.command("queue", "drop", ids[1])).stdout == "dropped 1 write\n"
    upstream.play(200)
    assert (await running.command("queue", "retry", "--all")).stdout == "2 writes will be delivered again\n"
    await until(lambda: depth(running) == 0)
    assert sorted(each.head.target[:2] for each in upstream.requests[3:]) == [b"/0", b"/2"]


async def test_a_retry_of_all_skips_what_would_undo_a_later_write_unless_told(administered, raw_origin):
    upstream = await raw_origin(400, 200)
    running = await administered(upstream, queue_route("on: always"), WITH_TOKEN + QUEUE_FILE)
    for _ in range(2):
        await running.call("PATCH", "/a;jsessionid=hunter2?code=hunter2&pw=hunter2&otp=hunter2&page=2")
    await until(lambda: depth(running) == 0)
    (write,) = json.loads((await running.command("queue", "list", "--json")).stdout)["writes"]
    assert write["target"] == "/a;jsessionid=***?code=***&pw=***&otp=***&page=2"
    assert (write["reason"], write["overtaken_by"]) == ("400", "same_caller")
    assert "skipped 1 write that would undo" in (await running.command("queue", "retry", "--all")).stdout
    assert (await running.command("queue", "retry", "--all", "--overtaken")).stdout.startswith("1 write will")
    await until(lambda: metric(running, "sidefuse_queue_out_of_order_total") == 1)


async def test_a_change_that_does_not_say_which_writes_changes_nothing(with_dead_letters):
    running, _, ids = with_dead_letters
    for query, status in {
        "": 400,
        "route=main": 400,
        "all=false": 400,
        "all=true&rout=other": 400,
        "all=true&state=ded": 400,
        f"all=true&id={ids[0]}": 400,
        "id=1e3": 400,
        f"id={ids[0]}&id=7": 404,
        "all=true&route=other": 200,
    }.items():
        assert (await running.ask("POST", f"/api/queue/drop?{query}")).status == status, query
    assert (await running.ask("POST", "/api/queue/drop?all=true", token=None)).status == 401
    assert (await running.ask("POST", "/api/queue/drop?all=true", json={"route": "other"})).status == 400
    assert (await running.command("queue", "drop")).returncode == 2
    assert len(await stored(running)) == 3


async def test_a_sidecar_without_a_queue_says_so(administered):
    running = await administered("http://upstream.test", top=WITH_TOKEN)
    refusal = await running.command("queue", "list")
    assert (refusal.returncode, "sets no stores.queue.path" in refusal.stderr) == (1, True)
