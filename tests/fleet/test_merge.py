from hypothesis import given
from hypothesis import strategies as st

from proxy.fleet.merge import Part, merge_route
from proxy.stages.state import Traffic
from proxy.telemetry.recent import WINDOW, Track


def route_with(latencies):
    track = Track(Traffic())
    for seconds in latencies:
        track.traffic.latency.add(seconds)
    track.sample(1)
    return {
        "breaker": None,
        "recent": track.recent(1, WINDOW),
        "in_flight": 0,
        "max_concurrent": None,
        "queue_depth": 0,
    }


def merged(*hosts):
    return merge_route([Part("host", 0, route_with(latencies)) for latencies in hosts])["recent"]


@given(st.lists(st.lists(st.floats(0, 200), min_size=1), min_size=1, max_size=6))
def test_a_cluster_reads_as_one_host_that_took_all_the_calls(hosts):
    cluster, one = merged(*hosts), route_with([seconds for host in hosts for seconds in host])["recent"]
    assert abs(cluster["latency"].pop("mean") - one["latency"].pop("mean")) <= 0.002
    assert cluster == one


def test_one_slow_host_shows_in_the_tail_and_not_in_the_median():
    latency = merged(*[[0.01] * 100] * 9, [2.0] * 100)["latency"]
    assert latency["p50"] <= 10
    assert latency["p99"] >= 1500
