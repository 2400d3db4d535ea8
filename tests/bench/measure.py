"""Runs programs unprotected, with the agent off and with it on, in one boot."""

import hashlib
import statistics
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from lab import daemon
from lab.host import LabError
from lab.machine import Lab

MODES = ("unprotected", "off", "on")
POLICY = """\
version: 1
apps:
  - name: real
    path: [/usr/bin/python3*, /usr/bin/sqlite3, /usr/bin/sort, /usr/bin/xz, /work/table-writes]
  - {name: luajit, path: /usr/bin/luajit*, jit: allow}
"""


@dataclass(frozen=True)
class Measure:
    """The medians of a program's warm runs."""

    ticks: float
    events: float
    filtered: float
    exits: float
    output: str


@contextmanager
def in_mode(lab: Lab, mode: str) -> Iterator[daemon.Daemon | None]:
    if mode == "unprotected":
        yield None
        return
    with daemon.protect(lab, POLICY, agent=mode == "on") as vesperd:
        yield vesperd
        if alerts := vesperd.alert_lines():
            raise LabError(f"an ordinary program raised alerts:\n{alerts}")


def run_once(lab: Lab, vesperd: daemon.Daemon | None, command: str) -> Measure:
    before = vesperd.counters() if vesperd else {}
    result = lab.guest.run(f"cd /work; ./ticks {command}")
    if result.status:
        raise LabError(f"`{command}` failed: {result.stderr.decode(errors='replace')}")
    delta = (
        {key: value - before[key] for key, value in vesperd.counters().items()} if vesperd else {}
    )
    if vesperd and delta["processes_protected"] != 1:
        raise LabError(f"`{command}` was not protected, so its figures would mean nothing")
    counts = (delta.get(key, 0) for key in ("appliance_events", "agent_filtered", "exits"))
    events, filtered, exits = counts
    digest = hashlib.sha256(result.stdout).hexdigest()
    return Measure(int(result.stderr), events, filtered, exits, digest)


def run_warm(lab: Lab, vesperd: daemon.Daemon | None, command: str, runs: int) -> Measure:
    run_once(lab, vesperd, command)
    samples = [run_once(lab, vesperd, command) for _ in range(runs)]
    return Measure(
        ticks=statistics.median(sample.ticks for sample in samples),
        events=statistics.median(sample.events for sample in samples),
        filtered=statistics.median(sample.filtered for sample in samples),
        exits=statistics.median(sample.exits for sample in samples),
        output=samples[-1].output,
    )


def table(results: Mapping[str, Mapping[str, Measure]]) -> str:
    """Markdown, with a row for each program and its three modes side by side."""
    rows: list[tuple[str, ...]] = [
        (
            "Program",
            "Events, agent off",
            "Events, agent on",
            "Removed",
            "Ticks, unprotected",
            "Ticks, agent off",
            "Ticks, agent on",
        )
    ]
    for name, modes in results.items():
        if len({measure.output for measure in modes.values()}) != 1:
            raise LabError(f"{name} gave different output when protected")
        off, on = modes["off"], modes["on"]
        plain_ticks, off_ticks, on_ticks = (f"{modes[mode].ticks / 1e6:,.1f}M" for mode in MODES)
        removed = f"{1 - on.events / off.events:.1%}"
        rows.append(
            (
                name,
                f"{off.events:,.0f}",
                f"{on.events:,.0f}",
                removed,
                plain_ticks,
                off_ticks,
                on_ticks,
            )
        )
    return markdown(rows)


def markdown(rows: list[tuple[str, ...]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ("-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:]))
    return "".join(
        f"| {' | '.join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])} |\n"
        for row in [rows[0], rule, *rows[1:]]
    )
