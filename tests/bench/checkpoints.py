"""Checkpoints of whole pages against those of parts: their size, and what they cost."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lab import daemon
from lab.host import BUILD, LabError, step
from lab.machine import Lab

POLICY = """
version: 1
apps:
  - {name: workload, path: /work/heap-workload, track: true}
"""
MODES = ("pages", "2", "4", "adaptive")
CHAINS = "/tmp/chains"  # On the guest's disk, so the time includes ext4 and fsync.
FRAMES = 256
INTERVALS = 8  # As many as adaptive mode takes to look at each merged frame once.

# In heap-workload's letters: what comes before the measured intervals, and those.
WORKLOADS = {
    "scattered": ("s", "s" * INTERVALS),
    # Adaptive mode learns, and the objects are then replaced, as only new ones gain from it.
    "together": ("tttr", "t" * INTERVALS),
}


def install(lab: Lab, *programs: str) -> None:
    """All but the module and libvesper."""
    files: dict[str, Path] = {
        f"/work/heap-{name}": BUILD / f"tests/heap/heap-{name}" for name in ("workload", *programs)
    }
    files["/usr/lib/x86_64-linux-gnu/libvesper-heap.so.0"] = BUILD / "sdk/heap/libvesper-heap.so.0"
    files["/usr/bin/vesper-checkpoint"] = BUILD / "sdk/checkpoint/vesper-checkpoint"
    lab.guest.put(files)
    lab.guest.check("sync")


def run_workload(
    lab: Lab, folder: str, mode: str, frames: int, *steps: str
) -> list[dict[str, int]]:
    """The totals of each step."""
    words = " ".join(f"'{letters}'" for letters in steps)
    said = lab.guest.check(
        f"rm -rf {folder}; VESPER_HEAP={mode} /work/heap-workload {folder} {frames} {words}"
    )
    totals = [json.loads(line) for line in said.splitlines()]
    if any(total["whole"] for total in totals):
        raise LabError("the log was not in use, so the figures would mean nothing")
    return totals


def _per_interval(totals: dict[str, int]) -> dict[str, int]:
    keys = ("bytes", "log_pages", "work_ticks", "checkpoint_ticks")
    figures = {key: totals[key] // INTERVALS for key in keys}
    return {**figures, "ticks": figures["work_ticks"] + figures["checkpoint_ticks"]}


def measure(lab: Lab) -> dict[str, Any]:
    """Means for one interval, by workload and mode. The guest has the module, and no vesperd."""
    install(lab)
    figures: dict[str, dict[str, dict[str, int]]] = {}
    with daemon.protect(lab, POLICY, True):
        for name, steps in WORKLOADS.items():
            with step(f"checkpoints: {name}"):
                figures[name] = {
                    mode: _per_interval(run_workload(lab, CHAINS, mode, FRAMES, *steps)[-1])
                    for mode in MODES
                }
    lab.guest.check(f"rm -rf {CHAINS}")
    return {
        "checkpoints": {"heap_bytes": FRAMES * 4096, "intervals": INTERVALS, "workloads": figures}
    }


def tables(results: dict[str, Any]) -> Iterator[tuple[str, list[list[str]]]]:
    titles = {"scattered": "scattered small writes", "together": "parts written together"}
    names = {"pages": "Whole pages", "2": "Static 2", "4": "Static 4", "adaptive": "Adaptive"}
    for workload, modes in results.get("checkpoints", {}).get("workloads", {}).items():
        rows = [["Mode", "Bytes", "Of whole pages", "Pages logged", "Writing", "Saving", "Ticks"]]
        for mode, run in modes.items():
            share = run["bytes"] / modes["pages"]["bytes"]
            counts = (run[key] for key in ("log_pages", "work_ticks", "checkpoint_ticks", "ticks"))
            rows.append(
                [names[mode], f"{run['bytes']:,}", f"{share:.0%}", *(f"{n:,}" for n in counts)]
            )
        yield f"Checkpoints: one interval of {titles[workload]}", rows
