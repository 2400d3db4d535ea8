"""Checkpoints from the real log. tests/heap has all that can be shown without it."""

import errno

import pytest

from bench.checkpoints import POLICY, install, run_workload
from lab import tracking
from scenarios.harness import kernel_complaints, prepared_lab, protected

CHAINS = "/dev/shm/chains"  # The disk costs the lab three times as much, so one test uses it.
ON_DISK = "/tmp/chains"
REBUILT = "/dev/shm/rebuilt"
APPS = """\
  - {name: churn, path: /work/heap-churn, track: true}
  - {name: bash, path: /work/bash, track: true}
"""


@pytest.fixture(scope="module")
def machine():
    with prepared_lab() as lab:
        tracking.install(lab)
        install(lab, "churn", "compare")
        lab.guest.check("cp $(command -v bash) /work/bash; cp /work/heap-churn /work/stranger")
        with protected(lab, True, POLICY + APPS) as guest:
            yield guest
        assert kernel_complaints(lab) == []


def rebuilt_alike(guest):
    """How many checkpoints were copied as they were taken. Each must rebuild to the same bytes."""
    said = guest.lab.guest.check(f"""
        for expected in {CHAINS}/*/expected-*; do
            vesper-checkpoint rebuild ${{expected%/*}} {REBUILT} ${{expected##*-}}
            /work/heap-compare $expected {REBUILT}
            rm -r {REBUILT} $expected
            echo alike
        done
    """)
    return said.split().count("alike")


def test_the_heap_is_rebuilt_byte_for_byte_with_threads_and_a_fork(machine):
    outcome = machine.run(f"rm -rf {CHAINS}; ./heap-churn {CHAINS} 200 3 2 fork")
    assert outcome.summary == (0, ["1 whole 0", "2 changes 0", "3 changes 0"], set())
    kinds = machine.run(f"for chain in {CHAINS}/*; do vesper-checkpoint list $chain; done").lines
    assert sum("whole" in line for line in kinds) == 2  # The child has a log too.
    assert rebuilt_alike(machine) == 3 + 2


def test_scattered_small_writes_need_under_half_the_data_of_whole_pages(machine):
    data = {}
    for mode in ("pages", "adaptive"):
        [totals] = run_workload(machine.lab, CHAINS, mode, 64, "ss!")
        data[mode] = totals["bytes"]
        assert rebuilt_alike(machine) == 1
    assert data["adaptive"] < data["pages"] / 2


def test_merging_saves_log_events_and_splitting_saves_data_again(machine):
    steps = ("ttt", "r", "t", "s" * 12, "r", "ss!")
    apart, _, merged, scattered, _, split = run_workload(
        machine.lab, CHAINS, "adaptive", 16, *steps
    )
    assert (apart["log_pages"], merged["log_pages"]) == (3 * 4 * 16, 16)
    assert scattered["splits"] > 0
    assert scattered["bytes"] > 4096 * scattered["log_pages"]
    assert split["bytes"] < 4096 * split["log_pages"]
    assert rebuilt_alike(machine) == 1


def test_an_unmodified_program_gets_incremental_checkpoints(machine):
    script = f"""
        take() {{ kill -USR1 $$; until [ -e {ON_DISK}/*/0000000$1.vcp ]; do :; done; }}
        take 1; note="A NEW NOTE"; note=${{note,,}}; take 2
    """
    outcome = machine.run(
        f"rm -rf {ON_DISK}; LD_PRELOAD=libvesper-heap.so.0 VESPER_CHECKPOINT_DIR={ON_DISK} "
        f"VESPER_CHECKPOINT_SIGNAL=USR1 ./bash -c '{script}' && vesper-checkpoint list {ON_DISK}/*"
    )
    assert (outcome.status, outcome.alerts) == (0, [])
    assert [line.split()[2] for line in outcome.lines[1:]] == ["whole", "changes", "changes"]
    found = machine.run(
        f"for n in 1 2; do vesper-checkpoint rebuild {ON_DISK}/* {REBUILT} $n; "
        f"grep -qr 'a new note' {REBUILT}; echo $?; rm -r {REBUILT}; done"
    )
    assert found.lines == ["1", "0"]


def test_a_program_that_the_policy_does_not_track_gets_whole_checkpoints(machine):
    outcome = machine.run(f"rm -rf {CHAINS}; ./stranger {CHAINS} 30 2 0")
    assert outcome.summary == (0, [f"{n} whole {errno.EPERM}" for n in (1, 2)], set())
    assert machine.run(f"cd {CHAINS}/*; /work/heap-compare expected-1 expected-2").status == 1
    assert rebuilt_alike(machine) == 2
