"""The soak notices each wrong that it is there to notice."""

import json

import pytest

from bench.soak.ledger import Answer, Errand, Ledger, content


@pytest.fixture
def ledger():
    ledger = Ledger()
    ledger.errands["mine"] = Errand("write", "mine", "main", "/", "POST", ["answer"], 1, 10, 10, False)
    return ledger


def test_a_doubled_write_and_a_shortened_one_are_faults(ledger):
    errand = ledger.receive("mine", "POST", "/")
    ledger.apply(errand, errand.upload)
    assert ledger.faults == []
    ledger.receive("mine", "POST", "/")
    ledger.apply(errand, errand.upload[1:])
    assert len(ledger.faults) == 2


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (Answer(200, {"x-tag": "yours"}, content("yours", 10)), "the answer of yours"),
        (Answer(200, {"x-tag": "mine"}, content("mine", 10)[:9]), "9 bytes"),
        (Answer(500, {"x-tag": "mine"}, content("mine", 10)), "ended as 500"),
        (Answer(502, {"proxy-status": "", "x-request-id": "yours"}), "another call"),
        (
            Answer(502, {"proxy-status": "", "x-request-id": "mine"}, json.dumps({"maybe_applied": False})),
            "denies",
        ),
    ],
)
async def test_a_wrong_answer_is_a_fault(ledger, answer, fault):
    errand = ledger.errands["mine"]
    ledger.apply(errand, errand.upload)
    ledger.settle(errand, answer, ["200", "502"])
    assert [fault in each for each in ledger.faults] == [True]


async def test_an_accepted_write_is_owed_until_it_arrives(ledger):
    errand = ledger.errands["mine"]
    ledger.settle(errand, Answer(202, {"x-sidefuse-fallback": "queue"}), ["202 queue"])
    assert list(ledger.promised) == ["mine"]
    ledger.apply(errand, errand.upload)
    assert not ledger.promised
