"""The fault benchmark's cases, its sums, and its endpoints and callers on real sockets."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from bench.agreement import agree
from bench.faults.aims import AIMS
from bench.faults.cases import SETS, Case, cases, cases_of
from bench.faults.cell import Cell
from bench.faults.results import NO_PROXY, Result
from bench.faults.sheet import Sheet
from bench.faults.simulated import simulate_no_proxy
from bench.faults.tables import render
from bench.faults.timetable import timetable
from bench.lab import Lab
from proxy.simulator.model import Episode
from proxy.simulator.scenario import Scenario
from proxy.simulator.score import Score
from proxy.simulator.traffic import Callers


def test_the_sets_share_their_names_but_no_scenario_or_seed():
    tune, report = ({case.name: case.scenario for case in cases(shape)} for shape in SETS.values())
    assert {name.partition("@")[0] for name in tune} == {name.partition("@")[0] for name in report}
    assert not set(SETS["tune"].seeds) & set(SETS["report"].seeds)
    alike = [name for name in tune if tune[name] == report.get(name)]
    assert alike == []


def test_a_case_is_found_again_by_the_name_and_seed_of_a_result():
    for shape in SETS.values():
        every = cases(shape)
        found = cases_of({case.name for case in every}, [shape.seeds[0]])
        assert [case.scenario for case in found] == [case.scenario for case in every]
    with pytest.raises(ValueError, match="not of one set"):
        cases_of({"calm/tail"}, [1, 101])


def test_a_pattern_that_fits_nothing_is_refused():
    assert [case.name for case in cases(SETS["tune"], ["crowd/outage"])] == ["crowd/outage"]
    with pytest.raises(ValueError, match="no case is called crowds; the families are calm, "):
        cases(SETS["tune"], ["calm", "crowds"])


def test_with_no_fault_no_proxy_serves_every_call_that_is_scored():
    for case in cases(SETS["tune"], ["calm", "bad"]):
        score = simulate_no_proxy(case, 1).score
        assert score.served == score.calls_during + score.calls_after > 0, case.name


def served(peer, case, seed, count):
    return Result(
        peer, case, seed, Score(calls_during=100, served_during=count, bad_during=100 - count), None
    )


def test_the_summary_takes_the_worst_case_against_no_proxy_with_the_same_seed():
    counts = {"calm/tail": (99, 50), "calm/humps": (90, 40)}
    results = [served("sidefuse", case, seed, n) for case in counts for seed, n in enumerate(counts[case], 1)]
    results += [served(NO_PROXY, case, seed, n) for case in counts for seed, n in ((1, 100), (2, 50))]
    assert AIMS[0].values(Sheet(results), "sidefuse") == pytest.approx([0.1, 0.2])
    assert "15.00% (10.00-20.00)" in render(results)


def test_a_proxy_that_has_not_run_every_fault_gets_no_sum():
    hang, death = "busy/hang@20/s,2ms", "busy/death@20/s,2ms"
    results = [served("sidefuse", case, 1, 95) for case in (hang, death)]
    results += [served("envoy", case, 1, 80) for case in (hang, death)] + [served("nginx", hang, 1, 100)]
    sheet = Sheet(results)
    assert [AIMS[-1].values(sheet, peer) for peer in sheet.peers] == [[0.25], [1], []]


def test_the_timetable_keeps_within_the_budget_and_runs_a_larger_cell_alone():
    lab = SimpleNamespace(port=lambda: 1)
    rates = 100, 100, 100, 900
    cells = [Cell(lab, "envoy", Case("any", Scenario((Callers(rate, 0.01),), 10), ()), 1) for rate in rates]
    assert [int(start) for start in timetable(cells, 250).values()] == [0, 0, 10, 20]


def test_agreement_allows_for_the_range_of_the_seeds():
    assert agree([0.1, 0.5], [0.4, 0.9], 0.02)
    assert agree([0.50], [0.51], 0.02)
    assert not agree([0.1, 0.3], [0.4, 0.9], 0.02)


@pytest.mark.parametrize(
    "fault", [{"fail": 1.0, "status": 429}, {"cut": 1.0}, {"wrong": 1.0}, {"hang": True}]
)
async def test_sockets_bring_each_kind_of_caller_what_the_model_says(fault):
    streams = Callers(40, 0.01, stream=0.1, every=0.04, method=b"POST", tenant=b"a")
    struck = replace(streams, name="struck", stream=0, patience=0.3 if "hang" in fault else 30)
    for callers, share in (((streams, struck), 1), ((struck,), 0)):
        case = Case("any", Scenario(callers, 0.3, (Episode(0, 99, callers="struck", **fault),)), ())
        lab = Lab()  # Not entered, which would pin this process to a core.
        try:
            cell = Cell(lab, NO_PROXY, case, 1)
            await cell.origins[0].listen()
            real = await cell.run("")
        finally:
            lab.close()
        made = simulate_no_proxy(case, 1).score.calls_during
        assert (real.score.calls_during, real.score.served, real.applied_twice) == (made, made * share, 0)
        assert made > 5


def test_the_chart_has_a_bar_for_each_proxy():
    chart = pytest.importorskip("bench.faults.chart")
    shape = replace(SETS["tune"], points=((20, 0.02),))
    nones = [simulate_no_proxy(case, 1) for case in cases(shape, ["busy", "bad", "crowd"])]
    figure = chart.draw(Sheet(nones + [replace(each, peer="envoy") for each in nones]))
    assert [text.get_text() for text in figure.axes[1].texts] == ["1.00x", "1.00x"]
    assert len(figure.axes) == 5
    with pytest.raises(ValueError, match="at no rate and latency"):
        chart.draw(Sheet(nones[:-1]))
