"""Where the added ticks go, from the emulator's samples, with the agent on."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from bench.measure import in_mode, run_once
from bench.workloads import Program
from lab.machine import Lab
from lab.probe import Profiler

SHOWN = 12


def _sample(lab: Lab, worker: int | None, program: Program) -> Counter[tuple[str, str]]:
    runs = 1 if program.kind == "sustained" else 10
    loop = f"for _ in $(seq {runs}); do {program.command}; done"
    script = f"cd /work; {program.before}\n{loop} > /dev/null"
    run_once(lab, None, program)
    lab.guest.check(script)
    ticks = Profiler(lab, worker).during(lambda: lab.guest.check(script))
    return Counter({place: count // runs for place, count in ticks.items()})


def measure(lab: Lab, programs: Mapping[str, Program]) -> dict[str, Any]:
    results = {}
    plain = {name: _sample(lab, None, program) for name, program in programs.items()}
    with in_mode(lab, "on") as vesperd:
        assert vesperd
        for name, program in programs.items():
            added = _sample(lab, vesperd.counters()["worker"], program)
            added.subtract(plain[name])
            parts: Counter[str] = Counter()
            for (part, _), ticks in added.items():
                parts[part] += ticks
            own = Counter(
                {what: ticks for (part, what), ticks in added.items() if part == "vesperd"}
            )
            results[name] = {"parts": parts, "vesperd": dict(own.most_common(SHOWN))}
    return {"profiles": results}
