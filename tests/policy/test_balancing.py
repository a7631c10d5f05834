"""Which of two endpoints gets a call."""

from proxy.messages.verdict import NOBODY, Verdict
from proxy.policy.balancing import Score, prefers_second


def after_answers(*latencies):
    score = Score()
    for seconds in latencies:
        score.begin(0.0)
        verdict = Verdict("200", NOBODY, 0.0, seconds, "")
        verdict.is_success = True
        score.end(verdict, 0.0)
    return score


def test_a_new_endpoint_is_not_judged_by_the_answer_that_paid_for_its_handshake():
    new, old = after_answers(0.05), after_answers(0.001, 0.001, 0.001)
    assert not prefers_second(new, old, 0.0)


def test_an_endpoint_that_stays_slow_is_left_after_two_answers():
    slow, quick = after_answers(0.05, 0.05), after_answers(0.001, 0.001)
    assert prefers_second(slow, quick, 0.0)
    assert not prefers_second(quick, slow, 0.0)
