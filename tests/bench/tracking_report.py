"""The tables of the tracking suite."""

from collections.abc import Iterator

from bench.figures import Json

Rows = list[list[str]]
RIVALS = ("soft-dirty", "userfaultfd")


def _added(runs: Json) -> list[int]:
    return [runs[method]["ticks"] - runs["none"]["ticks"] for method in (*RIVALS, "vesper")]


def _ratio(runs: Json) -> str:
    *rivals, ours = _added(runs)
    return f"{ours / min(rivals):.2f}"


def _logs(logs: Json) -> Iterator[tuple[str, Rows]]:
    names = [*RIVALS, "Vesper"]
    loop = [["MiB", *names, "Against the better"]]
    for mib, runs in logs["loop"].items():
        each = (f"{ticks / runs['none']['pages']:,.0f}" for ticks in _added(runs))
        loop.append([str(mib), *each, _ratio(runs)])
    yield "Dirty logs: ticks added for each page written", loop

    few = [["MiB mapped", *names]]
    for mib, runs in logs["few"].items():
        few.append([str(mib), *(f"{run['collecting']:,}" for run in runs.values())])
    yield "Dirty logs: ticks to collect 16 pages", few

    tkrzw = [["Engine", "Untracked", *names, "Against the better"]]
    for engine, runs in logs["tkrzw"].items():
        plain = runs["none"]["ticks"]
        shares = (f"{ticks / plain:.1%}" for ticks in _added(runs))
        tkrzw.append([engine, f"{plain / 1e6:,.0f}M", *shares, _ratio(runs)])
    yield "Dirty logs: time added to tkrzw", tkrzw


def _working_sets(loops: Json) -> Rows:
    rows = [["Loop", "Estimate", "Pages", "Error", "Slowdown"]]
    for loop, runs in loops.items():
        truth = runs["none"]
        for name, run in runs.items():
            if run is not truth:
                error, slowdown = run["pages"] / truth["pages"] - 1, truth["rate"] / run["rate"] - 1
                rows.append([loop, name, f"{run['pages']:,}", f"{error:+.2%}", f"{slowdown:.1%}"])
    return rows


def tables(results: Json) -> Iterator[tuple[str, Rows]]:
    if "dirty_logs" in results:
        yield from _logs(results["dirty_logs"])
        yield "Working sets", _working_sets(results["working_sets"])
