"""vesper memory wss and dirty, on arrays of which a known part is in use."""

import json

import pytest

from lab import daemon, nt
from lab.machine import GUEST
from lab.nt import kit
from lab.tracking import hot_array
from lab.xen import Probe
from scenarios import windows
from scenarios.harness import kernel_complaints, prepared_lab, protected
from scenarios.operating import ask

QUICK = "--interval 0.1 --steady 0.25"
HOT = 8 << 8  # Pages.


@pytest.fixture(scope="module")
def machine():
    with prepared_lab() as lab:
        daemon.install_cli(lab)
        yield lab
        assert kernel_complaints(lab) == []


def test_the_working_set_counts_reads_and_not_what_is_cold(machine, soak):
    with protected(machine, True, "version: 1\napps: [{name: a, path: /work/block/*}]") as guest:
        for loop in ("read", "write", "mixed") if soak else ("mixed",):
            with hot_array(machine, 16, 8, loop) as array:
                found = ask(machine, f"memory wss {GUEST} --pid {array.pid} {QUICK}")
            assert found["hot_pages"] == pytest.approx(HOT, rel=0.01)
            assert found["mapped_pages"] > 2 * HOT
            assert (found["steady"], found["kernel_pages"]) == (True, 0)

        with hot_array(machine, 16, 8, "read"):
            shown = machine.dom0.run(
                f"vesper memory wss {GUEST} {QUICK} --json --curve /tmp/curve.csv"
            )
            whole = json.loads(shown.stdout)
            short = machine.dom0.run(f"vesper memory wss {GUEST} -d 0.1 --limit 0.3")
        assert whole["hot_pages"] == pytest.approx(HOT, rel=0.01)
        assert whole["working_set_bytes"] == (whole["hot_pages"] + whole["kernel_pages"]) * 4096
        # By the kernel's own account: what it kept at boot, and what it has mapped since.
        kib = dict(
            line.split()[:2] for line in machine.guest.check("cat /proc/meminfo").splitlines()
        )
        own = (256 << 10) - int(kib["MemTotal:"]) + int(kib["VmallocUsed:"])
        assert whole["kernel_pages"] * 4 == pytest.approx(own, rel=0.2)
        heading, *rows = machine.dom0.check("cat /tmp/curve.csv").splitlines()
        assert heading == "seconds,mapped_pages,touched_pages,hot_pages"
        assert [int(row.split(",")[3]) >= HOT for row in rows[:4]] == [False, False, True, True]
        assert (shown.status, shown.stderr.count(b"MiB hot\n")) == (0, len(rows))
        assert (short.status, "at least" in short.text) == (3, True)

        for words, cause in {"wss --pid 99999": "no process", "dirty": "it is protected"}.items():
            refused = machine.dom0.run(f"vesper memory {words} {GUEST}")
            assert (refused.status, cause.encode() in refused.stderr) == (1, True)
        assert guest.run("block/standin exploit heap").verdicts == {("exploit", "blocked")}


def test_the_dirty_rate_sees_only_writes_and_leaves_no_logging_on(machine):
    with hot_array(machine, 16, 8, "mixed"):
        found = ask(machine, f"memory dirty {GUEST} -d 0.3 -n 3")
    assert HOT // 2 <= found["rewritten_pages"] < HOT // 2 + 300
    pages = sum(point["written_pages"] for point in found["curve"])
    rate = pages * 4096 / found["curve"][-1]["seconds"]
    assert found["bytes_per_second"] == pytest.approx(rate, rel=0.01)
    machine.dom0.check(f"vesper memory dirty {GUEST} -d 0.2 -n 99 & sleep 1; kill $!; wait $!")
    probe = Probe(machine, GUEST)
    probe.log_dirty(True)  # Which Xen refuses if it is on.
    probe.log_dirty(False)


def test_both_on_windows(host):
    daemon.install_cli(host)
    with windows.booted(host) as guest:
        with windows.attached(host, guest) as attached:
            guest.load_driver(kit.DRIVER)
            pid = guest.start(f"{kit.standin('block')} ordinary hot 8")
            while "ready" not in guest.output(pid):
                host.dom0.check("sleep 0.2")
            for only in (f"--pid {pid}", ""):
                found = ask(host, f"memory wss {nt.guest.DOMAIN} {only} {QUICK}")
                assert found["hot_pages"] == pytest.approx(8 << 8, rel=0.01)
                assert (found["kernel_pages"] > 0) == (not only)
            assert attached.vesperd.verify() == []
        found = ask(host, f"memory dirty {nt.guest.DOMAIN} -d 0.5 -n 3")
        assert found["rewritten_pages"] == pytest.approx(4 << 8, abs=50)
