"""The queue file's own rules hold after any sequence of changes."""

from collections import Counter
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from proxy.messages import NO_HEADERS, Request
from proxy.queue.file import open_file
from proxy.queue.ledger import Ledger, Selection
from proxy.queue.writes import Landing, Write


def overtake(ledger, write):
    if write.resource is not None:
        ledger.overtake(Landing(write.id, write.resource, write.caller, ("main",) * (write.id % 2)))


CHANGES = {
    "removed": Ledger.remove,
    "failed": lambda ledger, write: ledger.failed(write, "503", write.faults, 0, 5),
    "blamed": lambda ledger, write: ledger.failed(write, "500", write.faults + 1, 0, 5),
    "dead": lambda ledger, write: ledger.failed(write, "400", 0, 0, None),
    "overtaken": overtake,
    "released": lambda ledger, write: ledger.release(write.resource, 2),
    "expired": lambda ledger, write: ledger.bury(write.route, write.since, "expired"),
    "retried": lambda ledger, write: ledger.retry(write, 0),
    "regrouped": lambda ledger, write: ledger.regroup("main", write.id, lambda _, at: int(at) % write.id),
}


def written(number):
    request = Request(b"PUT", b"%d" % number, b"", NO_HEADERS)
    return Write(number, "main", (None, 1, 1, 2)[number % 4], number % 3, request, 10, number, number)


@given(st.permutations(range(1, 17)), st.lists(st.tuples(st.sampled_from(list(CHANGES)), st.integers(1, 16))))
def test_only_a_callers_first_write_is_due_and_no_target_is_left_without_one(arrivals, changes):
    with closing(open_file(None)) as db:
        ledger = Ledger(db)
        for change, number in [("added", n) for n in arrivals] + changes:
            if change == "added":
                ledger.add(written(number))
            else:
                for write in ledger.listed(Selection((number,)), 0, 1):
                    CHANGES[change](ledger, write)
            held = ledger.listed(Selection(), 0, 99)
            waiting = [write for write in held[::-1] if write.state == "waiting"]
            unordered = {write.id for write in waiting if write.resource is None}
            firsts = {(each.resource, each.caller): each for each in waiting if each.resource is not None}
            by_age = sorted(firsts.values(), key=lambda write: -write.id)
            oldest = {write.resource: write.id for write in by_age if not write.faults}
            must_go = unordered | {*oldest.values(), *(write.id for write in by_age if write.faults)}
            due = {write.id for write in ledger.due("main", 99, 99, [], [])}
            assert must_go <= due <= unordered | {write.id for write in by_age}
            if change == "added" and arrivals == sorted(arrivals):
                assert due == must_go
            tallies = {state: (tally.writes, tally.size) for (_, state), tally in ledger.tallies().items()}
            assert tallies == {
                state: (n, n * 10) for state, n in Counter(each.state for each in held).items()
            }


def test_the_work_of_a_change_does_not_grow_with_the_backlog():
    def steps(count, callers):
        with closing(open_file(None)) as db:
            ledger = Ledger(db)
            request = Request(b"PATCH", b"/", b"", NO_HEADERS)
            writes = [Write(n, "main", 7, n % callers, request, 10, n, n) for n in range(1, count)]
            for write in writes[:-1]:
                ledger.add(write)
            ledger.regroup("main", 1, lambda *_: 7)
            ledger.overtake(Landing(count, 7))
            taken = Counter()
            db.set_progress_handler(lambda: taken.update("x"), 1)
            ledger.regroup("main", 1, lambda *_: 7)
            ledger.add(writes[-1])
            ledger.ahead(7, 1, count, True)
            ledger.due("main", count, 10, [], [])
            ledger.next_due("main", 0)
            ledger.failed(writes[0], "500", 1, 0, 5)
            ledger.remove(writes[0])
            ledger.overtake(Landing(1, 7, writes[0].caller))
            ledger.overtake(Landing(count, 7, -1))
            ledger.release(7, 2)
            ledger.has_backlog(7)
            ledger.tallies()
            return taken["x"]

    for callers in (1, 10**6):
        assert steps(2000, callers) < 1.1 * steps(20, callers)
