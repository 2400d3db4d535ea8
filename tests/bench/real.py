"""Start-up and sustained work of real programs, with the modes interleaved."""

from collections.abc import Mapping
from typing import Any

from bench.measure import MODES, in_mode, modes_of_round, run_once
from bench.workloads import Program
from lab.host import LabError, step
from lab.machine import Lab


def measure(lab: Lab, programs: Mapping[str, Program], rounds: int) -> dict[str, Any]:
    """A cold run is a program's first under a new vesperd. Its files are already in memory."""
    results: dict[str, Any] = {
        name: {"kind": program.kind, **{mode: {"cold": [], "warm": []} for mode in MODES}}
        for name, program in programs.items()
    }
    work = []
    with step("reading each program in"):
        outputs = {name: run_once(lab, None, one)["output"] for name, one in programs.items()}
    for number in range(rounds):
        for mode in modes_of_round(number):
            with step(f"round {number + 1} of {rounds}: {mode}"), in_mode(lab, mode) as vesperd:
                for name, program in programs.items():
                    for heat in ["cold", *["warm"] * (1 if program.kind == "sustained" else 2)]:
                        run = run_once(lab, vesperd, program)
                        if run["output"] != outputs[name]:
                            raise LabError(f"{name} gave other output in mode {mode}")
                        results[name][mode][heat].append(run)
                if vesperd and mode == "on":
                    work.append(vesperd.counters()["forwarded_work"])
    return {"programs": results, "forwarded_work": work}
