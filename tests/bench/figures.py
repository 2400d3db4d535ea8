"""From the runs in bench.json to the figures that Vesper is held to."""

import statistics
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
LARGE = 20e6  # Ticks. Percentages count only for programs of this size.


def median(program: Json, mode: str, key: str = "time", heat: str = "warm") -> float:
    return float(statistics.median(run[key] for run in program[mode][heat]))


def added(program: Json, mode: str = "on", heat: str = "warm") -> float:
    return median(program, mode, heat=heat) - median(program, "unprotected", heat=heat)


def overhead(program: Json, mode: str = "on", heat: str = "warm") -> float:
    return added(program, mode, heat) / median(program, "unprotected", heat=heat)


def cost_removed(program: Json, heat: str = "warm") -> float | None:
    """Of what protection adds with the agent off. None if that is nothing."""
    off = added(program, "off", heat)
    return 1 - added(program, "on", heat) / off if off > 0 else None


def events_removed(program: Json) -> float | None:
    off, on = (median(program, mode, "appliance_events") for mode in ("off", "on"))
    return 1 - on / off if off else None


@dataclass(frozen=True)
class Goal:
    name: str
    goal: float
    form: str
    values: dict[str, float]  # By program, or whatever else was measured.
    at_least: bool = False

    def misses(self) -> dict[str, float]:
        sign = -1 if self.at_least else 1
        return {name: v for name, v in self.values.items() if sign * v > sign * self.goal}


def goals(results: Json) -> list[Goal]:
    """Those that the results bear on."""
    programs = results.get("programs", {})
    large = {name for name, one in programs.items() if median(one, "unprotected") >= LARGE}

    def of(figure: Any, *kinds: str, big: bool = True) -> dict[str, float]:
        chosen = {n: p for n, p in programs.items() if p["kind"] in kinds and (n in large) == big}
        return {name: figure(one) or 0.0 for name, one in chosen.items()}

    writes = results.get("writes", {"on": {}})
    per_write = {kind: ticks - writes["unprotected"][kind] for kind, ticks in writes["on"].items()}
    work = results.get("forwarded_work")
    crowds = results.get("growth", {}).get("processes", [])
    every = [
        Goal(
            "Page-table events removed, warm",
            0.99,
            "{:.1%}",
            of(events_removed, "start-up", "sustained"),
            True,
        ),
        Goal(
            "Added start-up cost removed, against agent off",
            0.9,
            "{:.1%}",
            of(cost_removed, "start-up"),
            True,
        ),
        Goal("Warm start-up added", 0.15, "{:.1%}", of(overhead, "start-up")),
        Goal("Sustained work added", 0.05, "{:.1%}", of(overhead, "sustained")),
        Goal(
            "A short-lived protected process, added ticks",
            3e6,
            "{:,.0f}",
            of(added, "start-up", big=False),
        ),
        Goal("An irrelevant write, added ticks", 250, "{:,.0f}", per_write),
        Goal(
            "`vesperd`'s own ticks for a forwarded event, median",
            15000,
            "{:,.0f}",
            {"all": statistics.median(work)} if work else {},
        ),
        Goal("An unprotected process, added", 0.01, "{:.1%}", of(overhead, "bystander")),
        Goal(
            "MiB for a guest with 50 protected processes",
            64,
            "{:.0f}",
            {str(row["processes"]): row["mib"] for row in crowds if row["processes"] >= 50},
        ),
    ]
    return [goal for goal in every if goal.values]
