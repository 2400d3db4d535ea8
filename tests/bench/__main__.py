"""`./dev bench`: what protection costs, with the agent off and on."""

import argparse
import json
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from bench.measure import MODES, Measure, in_mode, markdown, run_warm, table
from bench.workloads import START_UPS, WORKLOADS, install_inputs
from lab import daemon, programs
from lab.host import ROOT, LabError, run_main, step
from lab.machine import Lab, power_on

PAGES = 2048
WRITES = {
    "clear_accessed": "Kernel clears the accessed bit (BTR)",
    "mprotect": "Kernel write-protects data (XCHG, MOV)",
    "walker": "Page walker sets the accessed bit",
}


def ticks_per_write(lab: Lab, vesperd: daemon.Daemon | None) -> dict[str, float]:
    # Each write is an exit with the agent off, so that mode gets fewer.
    before = vesperd.counters() if vesperd else {}
    pages = PAGES if before.get("agent", True) else PAGES // 16
    lines = lab.guest.check(f"/work/table-writes {pages}").splitlines()
    if vesperd:
        key = "agent_filtered" if before["agent"] else "appliance_events"
        if vesperd.counters()[key] - before[key] < 4 * pages:
            raise LabError("the writes were not watched, so their figures would mean nothing")
    return {name: float(ticks) for name, ticks in map(str.split, lines)}


def write_table(writes: dict[str, dict[str, float]]) -> str:
    rows: list[tuple[str, ...]] = [
        ("Ticks for each", "Unprotected", "Added, agent off", "Added, agent on")
    ]
    for key, title in WRITES.items():
        plain, off, on = (writes[mode][key] for mode in MODES)
        rows.append((title, f"{plain:,.0f}", f"{off - plain:,.0f}", f"{on - plain:,.0f}"))
    return markdown(rows)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "build/bench", metavar="DIR")
    parser.add_argument(
        "--runs",
        type=int,
        default=3,
        choices=range(1, 100),
        metavar="N",
        help="warm runs of each program",
    )
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    suites = {"jobs": WORKLOADS, "start_up": START_UPS}
    results: dict[str, dict[str, dict[str, Measure]]] = {
        suite: defaultdict(dict) for suite in suites
    }
    writes: dict[str, dict[str, float]] = {}
    with power_on() as lab:
        daemon.install(lab)
        programs.install(lab)
        install_inputs(lab)
        for mode in MODES:
            with (
                step(f"measuring: {mode if mode == MODES[0] else 'agent ' + mode}"),
                in_mode(lab, mode) as vesperd,
            ):
                for suite, commands in suites.items():
                    for name, command in commands.items():
                        results[suite][name][mode] = run_warm(lab, vesperd, command, options.runs)
                writes[mode] = ticks_per_write(lab, vesperd)

    report = (
        f"Jobs\n\n{table(results['jobs'])}\nStart-up alone\n\n{table(results['start_up'])}\n"
        f"Irrelevant writes\n\n{write_table(writes)}\n"
        "Ticks are emulated instructions, not cycles.\n"
    )
    print(report, end="")
    (options.out / "bench.md").write_text(report)
    figures = json.dumps({**results, "ticks_per_write": writes}, default=asdict, indent=2)
    (options.out / "bench.json").write_text(figures + "\n")
    return 0


if __name__ == "__main__":
    run_main(main)
