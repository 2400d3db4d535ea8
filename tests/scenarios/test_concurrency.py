"""Threads that race each other on two emulated CPUs, with KPTI, swap and huge pages."""

import pytest

from lab import daemon
from lab.machine import set_online
from scenarios.harness import long, protected

SLOT = "0x100000000000"
WAYS, JUMPERS = 6, 2  # As in races_code.c.
# Two unprotected processes keep running a frame that the storm also maps.
START = """\
cd /work; rm -f /tmp/hold /tmp/done; mkfifo /tmp/hold /tmp/done
for n in 1 2; do free/standin races borrow < /tmp/done > /tmp/borrower$n & done
{{
    HOLD_AT=/tmp/hold {folder}/standin races storm {rounds} /tmp/file; echo "status $?"
}} > /tmp/out 2>&1 3> /tmp/done &
"""
# It stays, with its threads gone and its tables as they left them.
SETTLE = "until grep -qs '^errors\\|^status' /tmp/out; do sleep 0.5; done"
FINISH = """\
grep -q ^status /tmp/out || echo > /tmp/hold
until [ -s /tmp/borrower1 ] && [ -s /tmp/borrower2 ]; do sleep 0.1; done
cat /tmp/out /tmp/borrower?; rm /tmp/out /tmp/borrower?
"""
PRESSURE = ("pswpout", "pswpin", "thp_fault_alloc", "thp_split_pmd", "pglazyfree", "nr_written")


def pressure(lab):
    rows = dict(line.split() for line in lab.guest.check("cat /proc/vmstat").splitlines())
    return {name: int(rows[name]) for name in PRESSURE}


def storm(lab, folder, rounds, meanwhile=lambda: None, afterwards=lambda: None):
    """How often the payload ran from memory that is not a module's code."""
    before = pressure(lab)
    lab.guest.check(START.format(folder=folder, rounds=rounds))
    meanwhile()
    lab.guest.check(SETTLE, timeout=300 * rounds)
    afterwards()
    ran, *rest = lab.guest.check(FINISH).splitlines()
    assert rest == ["errors 0", "status 0", "effect", "effect"], ran
    assert [name for name, count in pressure(lab).items() if count == before[name]] == []
    return int(ran.removeprefix("ran "))


def test_unprotected_the_payload_runs_every_time(smp):
    assert smp.guest.check("nproc; cat /sys/devices/system/cpu/vulnerabilities/meltdown") == (
        "4\nMitigation: PTI\n"
    )
    assert storm(smp, "free", rounds=4) == 4 * WAYS * JUMPERS + 1  # And once in a forked child.


@pytest.mark.parametrize(
    ("vcpus", "agent"),
    [(4, True), long(2, False), long(2, True), long(4, False)],
    ids=["4-agent-on", "2-agent-off", "2-agent-on", "4-agent-off"],
)
def test_racing_threads(smp, vcpus, agent, soak):
    set_online(smp, vcpus)
    assert smp.guest.check("nproc") == f"{vcpus}\n"
    with protected(smp, agent) as guest:

        def verify():
            findings = guest.vesperd.verify()
            assert not findings, "\n".join(findings)

        def verify_in_flight():
            for _ in range(5 * soak):
                smp.guest.check("sleep 2")
                verify()

        assert storm(smp, "block", 24 if soak else 3, verify_in_flight, verify) == 0
        alerts = guest.vesperd.new_alerts()
        assert {(a["rule"]["category"], a["event"]["action"]) for a in alerts} == {
            ("exploit", "blocked")
        }
        assert SLOT in {alert["vesper"]["target"]["address"] for alert in alerts}

        # With nothing else running, a jump is likelier to land while we are at work on its page.
        jumps = guest.run(f"block/standin races jumps {100 if soak else 4}")
        assert jumps.summary == (0, ["ran 0", "errors 0"], {("exploit", "blocked")})

        # Each write takes a step, and there is one view to step in.
        patch = "for cpu in 0 1; do taskset -c $cpu audit/standin hooks store libc & done; wait"
        assert guest.run(patch).summary == (0, ["effect"] * 2, {("hooks", "audited")})

        counters = guest.vesperd.counters()
        assert (counters["processes_now"], counters["tables_now"]) == (0, 0)
        assert (counters["agent_filtered"] > 0) == agent


@pytest.mark.long
def test_reloads_and_fresh_views_let_no_racing_thread_through(smp):
    daemon.install_cli(smp)
    with protected(smp, True) as guest:

        def reload_in_flight():
            for _ in range(6):
                smp.dom0.check("vesper policy apply; sleep 1.5")

        assert storm(smp, "block", 8, reload_in_flight) == 0
        assert guest.vesperd.counters()["huge_pages_regained"] > 0
        assert guest.vesperd.verify() == []
        assert {alert["event"]["action"] for alert in guest.vesperd.new_alerts()} == {"blocked"}
