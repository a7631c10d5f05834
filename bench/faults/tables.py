"""The results as tables: a row for each figure, and a column for each proxy."""

from collections import Counter
from collections.abc import Sequence

from bench.faults.aims import AIMS
from bench.faults.figures import spread
from bench.faults.results import Result
from bench.faults.sheet import Sheet
from bench.report import table


def render(results: Sequence[Result]) -> str:
    sheet = Sheet(results)
    seeds = ", ".join(map(str, sorted({each.seed for each in results})))
    parts = [_cases(sheet), _aims(sheet), f"Means over the seeds ({seeds}), with their range."]
    if lagged := sum(each.lagged for each in results):
        parts.append(
            f"? The machine could not keep up in {lagged} of {len(results)} cells."
            " Run them again: --resume, and a lower --budget."
        )
    if versions := {each.peer: each.version for each in results if each.version}:
        twice = Counter[str]()
        for each in results:
            twice[each.peer] += each.applied_twice
        parts.append("POSTs applied twice: " + ", ".join(f"{peer} {twice[peer]}" for peer in versions))
        parts.append("; ".join(f"{peer}: {version}" for peer, version in versions.items()))
    return "\n\n".join(filter(None, parts))


def _cases(sheet: Sheet) -> str:
    rows = []
    for case in sheet.cases:
        for figure in case.figures:
            cells = [
                "?" * any(each.lagged for each in sheet.runs(case, peer).values())
                + spread(figure.form, list(sheet.values(case, peer, figure).values()))
                for peer in sheet.peers
            ]
            rows.append([case.name if figure is case.figures[0] else "", figure.title, *cells])
    return table(["case", "", *sheet.peers], rows, labels=2)


def _aims(sheet: Sheet) -> str:
    rows = []
    for aim in AIMS:
        if any(cells := [spread(aim.form, aim.values(sheet, peer)) for peer in sheet.peers]):
            rows.append([aim.title, aim.aim, *cells])
    return table(["in short", "aim", *sheet.peers], rows) if rows else ""
