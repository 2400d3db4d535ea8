"""./dev bench works, and would not report on a guest that it had not protected."""

import json
import subprocess

import pytest

from bench.measure import in_mode, run_once
from bench.workloads import Program
from lab.host import ROOT, LabError
from lab.machine import GUEST
from lab.xen import Probe
from scenarios.harness import long, protected


@pytest.mark.parametrize(
    "suites", [["programs"], long(["programs", "writes", "growth", "profiles"])]
)
def test_it_writes_json_a_table_and_plots(tmp_path, suites):
    options = [
        "--out",
        tmp_path,
        "--runs",
        "1",
        "--quick",
        "--programs",
        "sqlite3",
        "--only",
        *suites,
    ]
    done = subprocess.run([ROOT / "dev", "bench", *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "bench.md").read_text() == done.stdout
    assert "not cycles" in done.stdout
    assert "sqlite3" in (tmp_path / "programs.svg").read_text()
    runs = json.loads((tmp_path / "bench.json").read_text())["programs"]["sqlite3"]
    (cold,), (warm, *_) = runs["on"]["cold"], runs["on"]["warm"]
    assert cold["appliance_events"] > warm["appliance_events"]
    assert warm["agent_writes"] > 0 == runs["off"]["warm"][0]["agent_writes"]


def test_only_tables_near_code_are_watched_and_other_programs_cause_one_exit(guest):
    def moved(script):
        before = guest.vesperd.counters()
        guest.lab.guest.check(script)
        after = guest.vesperd.counters()
        return {
            key: after[key] - before[key] for key in ("appliance_events", "agent_filtered", "exits")
        }

    guest.lab.guest.check("cd /work; cp memory-work block")
    counts = moved("/work/block/memory-work cycle 32 1")
    assert 0 < counts["appliance_events"] + counts["agent_filtered"] < 32 * 256 / 4
    if guest.agent:
        assert moved("/usr/bin/true; /usr/bin/true; :")["exits"] - moved(":")["exits"] == 2


@pytest.mark.long
def test_an_unprotected_run_gives_no_figure(lab):
    with in_mode(lab, "on") as vesperd, pytest.raises(LabError, match="was not protected"):
        run_once(lab, vesperd, Program("start-up", "true"))


@pytest.mark.long
def test_why_vesperd_does_not_leave_walker_faults_to_xen(lab):
    """The benchmark's baseline does. If this ever fails, Xen has been fixed, and vesperd could."""
    attack = "block/standin hooks string-store-unaccessed code"
    with protected(lab, False) as guest:
        assert guest.run(attack).summary == (0, ["no effect"], {("hooks", "blocked")})
        Probe(lab, GUEST).walk_in_xen()
        assert guest.run(attack).summary == (0, ["effect"], set())
