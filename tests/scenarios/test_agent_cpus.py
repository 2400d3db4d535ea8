"""The agent among NMIs, and on vCPUs that come and go."""

import pytest

from lab.intruder import install_in_linux, parse
from scenarios.harness import kernel_complaints, prepared_lab, protected
from scenarios.intruder import LinuxIntruder, place

GUEST_VIEW, AGENT_VIEW = 1, 2
PAGES = 4
EXCHANGES = 5000  # Far more than starting a program takes.
STOPPED = (0, ["no effect", "signal 11"], {("exploit", "blocked")})
CPUS = "/sys/devices/system/cpu"


@pytest.fixture(scope="module")
def machine():
    """Not the shared one: vCPUs 2 and 3 must never have been online under any vesperd."""
    with prepared_lab(vcpus=2) as lab:
        install_in_linux(lab)
        lab.guest.check("cd /work; cp table-writes block")
        with protected(lab, agent=True) as guest:
            yield guest
        assert kernel_complaints(lab) == []


def test_nmis_at_every_stage_of_the_gate_all_reach_the_guest(machine, soak):
    intruder = LinuxIntruder(machine.lab, machine.vesperd)
    count = 20_000 if soak else 500
    outcome = machine.run(
        f"taskset -c 1 block/intruder user exchange > /tmp/exchanges &\n"
        f"taskset -c 1 block/table-writes {PAGES} > /dev/null &\n"
        f"taskset -c 0 ./intruder kernel send-nmis 1 {count} {intruder.gate}\n"
        "wait; cat /tmp/exchanges"
    )
    nmis, exchanges = map(parse, outcome.lines)
    # All arrived, and none interrupted the handler of another.
    assert nmis == (0, count)
    # No store was lost or made twice.
    assert exchanges.fault == 0
    assert exchanges.value > count
    assert outcome.alerts == []

    def landed(begin, end, views):
        return sum(intruder.kernel("count-landings", begin, end, rcx).value for rcx in views)

    def at(name, views):
        return landed(place(name), place(name) + 1, views)

    # An NMI between the switches moves the vCPU to one side, with an RCX that cannot occur there.
    stages = {
        "entering": landed(place("entry"), place("enter_view"), [3]),
        "after VMFUNC, before CR3": at("enter_view", [AGENT_VIEW]),
        "inside the agent": at("replayed", [GUEST_VIEW]),
        "after CR3, before VMFUNC": at("left_view", [0, AGENT_VIEW, 3]),
        "leaving": landed(place("repaid"), place("repay"), [GUEST_VIEW, 3]),
    }
    print(stages)
    assert all(stages.values()), stages


def agent_works_on(machine, cpu):
    before = machine.vesperd.counters()["agent_writes"]
    machine.lab.guest.check(f"taskset -c {cpu} /work/block/intruder user exchange {EXCHANGES}")
    return machine.vesperd.counters()["agent_writes"] - before >= EXCHANGES - 1


def test_a_vcpu_that_comes_online_is_safe_at_once_and_then_gets_the_agent(machine):
    # Each fork on it enters the gate, through a hook.
    outcome = machine.run(
        f"echo 1 > {CPUS}/cpu2/online; taskset -c 2 sh -c 'block/standin exploit forked; true'"
    )
    assert outcome.summary == STOPPED
    machine.lab.dom0.check("sleep 2")
    assert agent_works_on(machine, 2)


def test_vcpus_go_offline_and_online_under_load(machine, soak):
    outcome = machine.run(
        f"until [ -e /tmp/done ]; do block/table-writes {PAGES} > /dev/null || echo no; done &\n"
        f"for cpu in {'3 1 ' * 20 if soak else 1}; do\n"
        f"    echo 0 > {CPUS}/cpu$cpu/online; echo 1 > {CPUS}/cpu$cpu/online\n"
        "    taskset -c $cpu block/standin exploit anonymous\n"
        "done; touch /tmp/done; wait"
    )
    assert set(outcome.lines) == set(STOPPED[1])
    assert outcome.verdicts == STOPPED[2]
    assert len(outcome.alerts) == outcome.lines.count("no effect")
    machine.lab.dom0.check("sleep 2")
    assert agent_works_on(machine, 1)
