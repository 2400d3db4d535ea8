"""vesper.sys under Wine's kernel, and its logic on the rig's fake one."""

import shutil
import struct

import pytest

from windows.paths import KIT, TEST_PROGRAMS

NOT_XEN = "vesper: no appliance: this is not Xen on an Intel CPU"
XEN, HYPER_V, KVM = b"XenVMMXenVMM", b"Microsoft Hv", b"KVMKVMKVM\0\0\0"
TIMER = "KeSetTimerEx -20000000 2000"
WITHDRAWAL = ["KeCancelTimer", "DISARM", "KeIpiGenericCall", "GOODBYE"]


def cpu(*hypervisors, vendor=b"GenuineIntel", virtual=True):
    ebx, edx, ecx = struct.unpack("<3I", vendor)
    leaves = {0: (ebx, ecx, edx), 1: (0, virtual << 31, 0)}
    for index, signature in enumerate(hypervisors):
        leaves[0x4000_0000 + index * 0x100] = struct.unpack("<3I", signature)
    return [f"cpuid:{leaf:x}:{b:x}:{c:x}:{d:x}" for leaf, (b, c, d) in leaves.items()]


@pytest.fixture
def rig(wine):
    """Takes the steps, and returns what the driver did in each one that is an event."""

    def run(steps, machine=None):
        result = wine.run(TEST_PROGRAMS / "rig.exe", *(machine or cpu(XEN)), *steps.split())
        assert result.status == 0
        return [event.splitlines()[1:] for event in result.output.split("> ")[1:]]

    return run


def calls(lines):
    return [line for line in lines if line.isupper()]


def test_driver_installs_loads_finds_no_appliance_and_unloads(wine):
    package = wine.drive / "package"
    package.mkdir()
    for name in ["vesper.sys", "vesper.inf"]:
        shutil.copy(KIT / name, package)
    install = ["setupapi.dll,InstallHinfSection", "DefaultInstall", "128", r"C:\package\vesper.inf"]
    assert wine.run("rundll32", *install).status == 0
    started = wine.run("net", "start", "vesper")
    stopped = wine.run("net", "stop", "vesper")
    assert (started.status, stopped.status) == (0, 0)
    assert "vesper: no appliance" in started.debug
    assert "vesper: unloaded" not in started.debug
    assert "vesper: unloaded" in stopped.debug


@pytest.mark.parametrize(
    "machine",
    [
        pytest.param(cpu(virtual=False), id="bare metal"),
        pytest.param(cpu(XEN, virtual=False), id="bare metal with stray leaves"),
        pytest.param(cpu(XEN, vendor=b"AuthenticAMD"), id="Xen on AMD"),
        pytest.param(cpu(KVM), id="KVM"),
        pytest.param(cpu(HYPER_V), id="Hyper-V"),
        pytest.param(cpu(HYPER_V, KVM), id="KVM behind Viridian"),
        pytest.param(cpu(b"XenVMMXenVMX"), id="nearly Xen"),
    ],
)
def test_driver_does_nothing_where_vmcall_is_not_xens(rig, machine):
    assert rig("load tick sleep wake unload", machine) == [
        [NOT_XEN, "loaded"],
        [],
        [],
        [],
        ["vesper: unloaded"],
    ]


@pytest.mark.parametrize("machine", [cpu(XEN), cpu(HYPER_V, XEN)], ids=["Xen", "behind Viridian"])
def test_driver_offers_the_page_once_it_is_locked_and_can_be_taken_back(rig, machine):
    (load,) = rig("load", machine)
    before = set(load[: load.index("HELLO")])
    assert {"MmProbeAndLockPages", "ExRegisterCallback", "KeRegisterBugCheckCallback"} <= before
    assert TIMER in load
    assert load[-1] == "loaded"


def test_offer_is_repeated_and_only_a_new_answer_is_logged(rig):
    load, *ticks = rig("load tick answer:1 tick tick answer:2 tick")
    assert "vesper: no appliance answers" in load
    assert ticks == [
        ["HELLO"],
        ["HELLO", "vesper: the appliance took the gate page"],
        ["HELLO"],
        ["HELLO", "vesper: the appliance refused the gate page"],
    ]


@pytest.mark.parametrize("timer", ["", "hasty-timer"])
def test_unload_takes_the_page_back_before_unlocking_it(rig, timer):
    assert rig(f"load {timer} unload")[1] == [
        *WITHDRAWAL,
        "KeDeregisterBugCheckCallback",
        "ExUnregisterCallback",
        "KeFlushQueuedDpcs",
        "MmUnlockPages",
        "IoFreeMdl",
        "vesper: unloaded",
    ]


@pytest.mark.parametrize("timer", ["", "hasty-timer"])
def test_offer_is_withdrawn_from_sleep_until_waking(rig, timer):
    _, sleep, late_tick, wake, tick = rig(f"load {timer} sleep tick wake tick")
    assert (sleep, late_tick) == (WITHDRAWAL, [])
    assert wake[:2] == [TIMER, "HELLO"]
    assert tick == ["HELLO"]


def test_sleep_that_begins_during_loading_delays_the_offer(rig):
    load, wake = rig("sleep-during-load load wake")
    assert "HELLO" not in load
    assert calls(wake) == ["HELLO"]


def test_other_power_events_change_nothing(rig):
    assert rig("load unplug tick")[1:] == [[], ["HELLO"]]


def test_bug_check_only_disarms(rig):
    assert rig("load hasty-timer bug-check tick")[1:] == [["DISARM"], []]


@pytest.mark.parametrize(
    "failing",
    ["IoAllocateMdl", "ExCreateCallback", "ExRegisterCallback", "KeRegisterBugCheckCallback"],
)
def test_failed_load_offers_nothing_and_keeps_nothing(rig, failing):
    (load,) = rig(f"fail:{failing} load")
    assert load[-1] == "not loaded"
    assert calls(load) == []
    for take, give_back in [
        ("IoAllocateMdl", "IoFreeMdl"),
        ("MmProbeAndLockPages", "MmUnlockPages"),
        ("ExCreateCallback", "ObfDereferenceObject"),
        ("ExRegisterCallback", "ExUnregisterCallback"),
    ]:
        assert load.count(take) == load.count(give_back)
