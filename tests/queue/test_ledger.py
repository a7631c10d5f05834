"""The queue file's own rules hold after any sequence of changes."""

from collections import Counter
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from proxy.messages import NO_HEADERS, Request
from proxy.queue.file import open_file
from proxy.queue.ledger import Ledger, Selection
from proxy.queue.writes import Write

CHANGES = {
    "delivered": lambda ledger, write: ledger.delivered(write, 0),
    "failed": lambda ledger, write: ledger.failed(write, "503", 0, 5),
    "dead": lambda ledger, write: ledger.failed(write, "400", 0, None),
    "overtaken": lambda ledger, write: ledger.overtake(write.resource, write.id, 0),
    "expired": lambda ledger, write: ledger.bury(write.route, write.since, "expired", 0),
    "retried": lambda ledger, write: ledger.retry([write], 0),
    "regrouped": lambda ledger, write: ledger.regroup("main", lambda at: int(at) % write.id, 0),
    "dropped": lambda ledger, write: ledger.drop([write], 0),
}


@given(st.permutations(range(1, 13)), st.lists(st.tuples(st.sampled_from(list(CHANGES)), st.integers(1, 12))))
def test_just_the_first_write_to_each_resource_is_due_and_the_tallies_are_true(arrivals, changes):
    with closing(open_file(None)) as db:
        ledger = Ledger(db)
        writes = {
            n: Write(n, "main", (None, 1, 1, 2)[n % 4], Request(b"PUT", b"%d" % n, b"", NO_HEADERS), 10, n, n)
            for n in arrivals
        }
        for change, number in [("added", n) for n in arrivals] + changes:
            if change == "added":
                ledger.add(writes[number], 0)
            elif change in ("retried", "dropped"):  # An operator's change reads the write afresh.
                for write in ledger.listed(Selection((number,)), 0, 1):
                    CHANGES[change](ledger, write)
            else:
                CHANGES[change](ledger, writes[number])
            held = ledger.listed(Selection(), 0, 99)
            firsts = {
                (write.resource, write.resource is None and write.id): write.id
                for write in held[::-1]
                if write.state == "waiting"
            }
            assert {write.id for write in ledger.due("main", 99, 99, [], [])} == set(firsts.values())
            tallies = {state: (tally.writes, tally.size) for (_, state), tally in ledger.tallies().items()}
            assert tallies == {
                state: (n, n * 10) for state, n in Counter(each.state for each in held).items()
            }
