"""vesper memory hugepages, against the EPT that the emulated CPU is using."""

import pytest

from lab import daemon
from lab.machine import GUEST, power_on
from lab.probe import ept_sizes
from scenarios.harness import kernel_complaints, prepare, protected
from scenarios.operating import STOPPED, Waiting, apply, ask

STANDIN = "{name: a, path: /work/block/*}"
PYTHON = "{name: b, path: /usr/bin/python3*}"
# vesperd denies execution of these huge pages, which splits their mappings.
SPLIT_SOME = """
import mmap
area = mmap.mmap(-1, 10 << 20, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
area.madvise(mmap.MADV_HUGEPAGE)
for offset in range(2 << 20, 9 << 20, 2 << 20):
    area[offset] = 1
"""


def hold_huge_pages(lab):
    """Returns their physical addresses. The first are those that SPLIT_SOME has just freed."""
    lines = lab.guest.check(
        "cd /tmp; echo 1 > /proc/sys/vm/drop_caches; echo 1 > /proc/sys/vm/compact_memory\n"
        f"python3 -S -c '{SPLIT_SOME}'\n"
        "mkfifo held; sleep 100000 | /work/memory-work hold-huge 60 > held & cat held"
    )
    return list(map(int, lines.split()))


def test_huge_mappings_are_counted_truly_and_regained():
    with power_on(probe=True) as lab:
        prepare(lab)
        daemon.install_cli(lab)
        in_host = ept_sizes(lab)

        def report_beside_truth(held):
            report = ask(lab, f"memory hugepages {GUEST}")
            # What the view has not met yet, it will take from the host's table.
            real = in_host | ept_sizes(lab)
            backed = sum(real[page] for page in held)
            assert (report["programs"]["huge_pages"], report["programs"]["backed"]) == (
                len(held),
                backed,
            )
            split = sum(in_host[block] and not real[block] for block in in_host)
            assert (
                report["programs"]["split_by_vesper"] <= report["all"]["split_by_vesper"] <= split
            )
            assert report["all"]["split_by_xen"] <= list(in_host.values()).count(False)
            return report

        def regain(rules):
            before = guest.vesperd.counters()["huge_pages_regained"]
            assert apply(lab, f"apps: [{rules}]").status == 0
            lab.dom0.check("sleep 3")
            assert guest.vesperd.counters()["huge_pages_regained"] > before

        with protected(lab, True, "version: 1\napps: []") as guest:
            began = report_beside_truth([])["all"]["share"]
            assert apply(lab, f"apps: [{STANDIN}, {PYTHON}]").status == 0
            lab.dom0.check("sleep 3")  # Or the fresh view that follows could undo what comes next.
            lab.guest.check("python3 -c 'import ssl, decimal'")
            waiting = Waiting(lab, "waiting", "exploit heap")
            held = hold_huge_pages(lab)
            during = report_beside_truth(held)
            assert during["programs"]["split_by_vesper"] > 0
            assert during["all"]["share"] < began - 0.02

            # A fresh view guards all that the old one did.
            regain(STANDIN)
            assert report_beside_truth(held)["programs"]["split_by_vesper"] == 0
            assert guest.vesperd.verify() == []
            assert waiting.finish() == STOPPED
            assert lab.guest.check("/work/block/standin hooks store libc") == "no effect\n"

            regain("")
            after = report_beside_truth(held)
            print(began, during, after)
            assert after["all"]["share"] == pytest.approx(began, abs=0.02)
        assert kernel_complaints(lab) == []
