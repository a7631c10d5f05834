"""What retries a route earns."""

from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.config.resilience import RetrySettings
from proxy.policy.budget import Budget

EVENTS = st.lists(st.tuples(st.sampled_from([0, 0.01, 0.3, 4]), st.booleans()), min_size=30, max_size=300)


def play(written, events):
    budget, now, successes, retries = Budget(), 0.0, [], []
    budget.configure(RetrySettings.model_validate(written))
    for pause, succeeds in events:
        now += pause
        if succeeds:
            budget.earn(now)
            successes.append(now)
        elif budget.withdraw(now):
            retries.append(now)
    return successes, retries


@settings(max_examples=100)
@given(EVENTS)
def test_no_span_has_more_retries_than_it_earned_and_the_savings(events):
    successes, retries = play({}, events)
    for first, began in enumerate(retries):
        earned = sum(at >= began - 10 for at in successes) + 0.1 * (retries[-1] - began)
        assert len(retries) - first <= 5 + earned + 1e-6


@settings(max_examples=100)
@given(EVENTS)
def test_a_written_budget_is_a_ceiling_over_ten_seconds(events):
    successes, retries = play({"budget": {"share": "20%", "min_per_second": 0.2}}, events)
    for end in retries:  # The window moves in whole seconds.
        spent = sum(end - 9 <= at <= end for at in retries)
        assert spent <= 0.2 * sum(end - 10 <= at <= end for at in successes) + 2 + 1e-6
