"""The Idempotency-Key: its form, and the 409 of a service that is still at work on it."""

import re

import pytest

from support.origins import hang, hang_up
from support.stores import QUEUE_FILE, depth, queue_route
from support.wire import until

RETRIES = "idempotent: key\ntimeout: {attempt: 300ms}\nretry: {on: [timeout, reset, 503]}\n"
UUID = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


@pytest.mark.parametrize(
    ("setting", "form"), [("on: always", UUID), ("on: always, quote_key: true", f'"{UUID}"')]
)
async def test_a_key_that_the_proxy_adds_is_a_uuid_and_quoted_on_request(proxy, raw_origin, setting, form):
    upstream = await raw_origin(200)
    running = await proxy(upstream, queue_route(setting), QUEUE_FILE)
    key = (await running.call("POST")).json()["idempotency_key"]
    await until(lambda: depth(running) == 0)
    assert re.fullmatch(form, key)
    assert upstream.requests[0].header("Idempotency-Key") == key


@pytest.mark.parametrize(("first", "status"), [(hang, 504), (504, 504), (hang_up, 502)])
async def test_a_409_after_an_unanswered_attempt_is_no_refusal(proxy, raw_origin, first, status):
    running = await proxy(await raw_origin(first, 409), RETRIES.replace("503", "504"))
    answer = await running.call("POST", headers={"Idempotency-Key": '"k"'})
    assert (answer.status, answer.json()["maybe_applied"], answer.json()["idempotency_key"]) == (
        status,
        True,
        '"k"',
    )


async def test_nor_is_a_409_to_the_resend_after_a_pooled_connection_broke(proxy, raw_origin):
    running = await proxy(await raw_origin(200, hang_up, 409), "idempotent: key")
    await running.call()
    answer = await running.call("POST", headers={"Idempotency-Key": "k"})
    assert answer.status == 502
    assert (answer.json()["maybe_applied"], answer.json()["idempotency_key"]) == (True, "k")


@pytest.mark.parametrize(("script", "status"), [((hang, 409, 201), 201), ((503, 409), 409), ((409,), 409)])
async def test_such_a_409_is_retried_and_any_other_is_passed_on(proxy, raw_origin, script, status):
    running = await proxy(await raw_origin(*script), RETRIES)
    assert (await running.call("POST", headers={"Idempotency-Key": "k"})).status == status


async def test_a_write_that_is_still_running_is_queued_until_the_service_has_its_answer(proxy, raw_origin):
    upstream = await raw_origin(hang, 409, 409, 409, 201)
    running = await proxy(upstream, RETRIES + "fallback: [queue: {backoff: 10ms}]", QUEUE_FILE)
    assert (await running.call("POST")).status == 202
    await until(lambda: len(upstream.requests) == 5 and depth(running) == 0)
    assert len({each.header("Idempotency-Key") for each in upstream.requests}) == 1


async def test_a_write_that_may_be_applied_but_finds_the_queue_full_is_told_its_key(proxy, raw_origin):
    upstream = await raw_origin(hang_up)
    running = await proxy(upstream, queue_route(), "stores: {queue: {path: q.db, max_size: 1KiB}}")
    refusal = (await running.call("POST", body=bytes(2000))).json()
    assert (refusal["status"], refusal["idempotency_key"]) == (
        503,
        upstream.requests[0].header("Idempotency-Key"),
    )
