"""The NT-shaped guest itself, with nothing attached: what the Windows scenarios rely on."""

import os
from pathlib import Path

import pytest

from lab import nt
from lab.host import BUILD, LabError
from lab.machine import power_on
from lab.nt import image, readers
from lab.nt.isf import Profile

pytestmark = pytest.mark.lab

KIT = ("standin.exe", "library.dll", "twin1.dll", "twin2.dll")
FILES = {f"C:\\Kit\\{name}": BUILD / "tests/guests/windows" / name for name in KIT}
DRIVER = BUILD / "agent-driver/windows/vesper.sys"
STANDIN = "c:\\kit\\STANDIN.exe"
WAITING = f"{STANDIN} exploit private --wait 4000000000"
INJECTED = "effect\ncall succeeded\nvictim lived\n"
ROUTES = {
    **{
        f"exploit {route}": "effect\n"
        for route in (
            *("private", "write-then-execute", "data", "stack", "thread-stack"),
            *("other-thread-stack", "thread", "trimmed", "shared-section"),
        )
    },
    "exploit not-executable": "no effect\nexception 0xc0000005\n",
    **{
        f"hooks {route} {target}": "effect\n"
        for route in (
            "store",
            "string-store",
            "write-own-process",
            "store-after-trim",
            "store-in-thread",
        )
        for target in ("code", "ntdll", "library", "imports", "library-imports")
    },
    **{
        f"injection {route} {STANDIN}": INJECTED
        for route in (
            "remote-write",
            "remote-thread",
            "thread-context",
            "apc",
            "map-section",
            "child-setup",
        )
    },
    f"injection only-read {STANDIN}": f"no {INJECTED}",
    **{
        f"ordinary {route}": "effect\n"
        for route in ("reload", "relocated", "trim", "spawn", "threads", "churn 20")
    },
}
WINDOWS_7 = "339E"


def real_profiles():
    folder = os.environ.get("VESPER_WINDOWS_SYMBOLS")
    found = sorted(Path(folder).resolve().rglob("*.json.xz")) if folder else []
    return [path for path in found if not path.name.startswith(WINDOWS_7)]


@pytest.fixture(scope="module")
def machine():
    with power_on() as lab:
        yield lab


@pytest.fixture(params=[False, True], ids=["one-root", "kva-shadow"])
def windows(machine, request):
    with nt.boot(machine, nt.own_profile(), kva_shadow=request.param, files=FILES) as guest:
        yield guest


def test_every_stand_in_takes_effect(windows):
    seen = {route: windows.run(f"{STANDIN} {route}", timeout=60) for route in ROUTES}
    assert seen == {route: nt.Result(0, text) for route, text in ROUTES.items()}
    assert windows.run("C:\\absent.exe").status == 0xC0000034


def test_processes_give_their_memory_back(windows):
    def free_after_runs():
        for route in (f"injection map-section {STANDIN}", "ordinary trim"):
            windows.run(f"{STANDIN} {route}")
        return windows.free_frames()

    free_after_runs()
    assert free_after_runs() == free_after_runs()


def test_a_process_survives_losing_its_roots_and_the_pool_being_paged_out(windows):
    pid = windows.start(f"{STANDIN} ordinary churn 1500")
    windows.move_roots(pid)
    windows.swap_out(pid)
    windows.page_out_pool()
    assert windows.run(f"{STANDIN} ordinary reload") == nt.Result(0, "effect\n")
    assert windows.output(pid) == ""
    windows.swap_in(pid)
    assert windows.wait() == nt.Result(0, "effect\n")


@pytest.mark.parametrize("symbol", ["MmAccessFault", "KiKernelExit", "idt"])
def test_the_checker_notices_one_changed_byte(machine, symbol):
    with nt.boot(machine, nt.own_profile(), kva_shadow=True, files={}) as guest:
        assert guest.integrity_ok()
        address = guest.image.physical(symbol)
        guest.write_physical(address, bytes([guest.read_physical(address, 1)[0] ^ 1]))
        assert not guest.integrity_ok()


def test_each_routine_is_on_its_path_and_may_fail(windows):
    """Makes each in turn return an error at once, as an introspector may."""
    refusal = windows.read_physical(windows.image.physical("set_wow64_context"), 6)
    refused = nt.Result(0, "no effect\ncall failed\nvictim lived\n")
    not_started = nt.Result(0xC000000D, "")
    for routine, route, expected in (
        ("PspInsertProcess", "exploit private", not_started),
        ("PspAllocateThread", "exploit private", not_started),
        ("MiMapViewOfImageSection", "exploit private", not_started),
        ("MmProtectVirtualMemory", "exploit private", not_started),
        ("PspSetContextThreadInternal", f"injection thread-context {STANDIN}", refused),
        ("NtQueueApcThreadEx2", f"injection apc {STANDIN}", refused),
        ("KeInsertQueueApc", f"injection apc {STANDIN}", refused),
        ("MiCopyVirtualMemory", "hooks write-own-process code", nt.Result(0, "no effect\n")),
    ):
        address = windows.image.physical(routine)
        original = windows.read_physical(address, len(refusal))
        windows.write_physical(address, refusal)
        assert windows.run(f"{STANDIN} {route}", timeout=60) == expected, routine
        windows.write_physical(address, original)
    assert windows.run(f"{STANDIN} exploit private") == nt.Result(0, "effect\n")


def test_the_driver_loads_sleeps_and_unloads(windows):
    windows.load_driver(DRIVER)
    windows.sleep_and_wake()
    windows.unload_driver()
    assert windows.debug_log().endswith("vesper: unloaded\n")
    windows.load_driver(DRIVER)
    windows.bugcheck()
    with pytest.raises(LabError, match="bugcheck 0xe2"):
        windows.run(STANDIN)


def test_a_stray_virtualization_exception_is_a_bugcheck(windows):
    """Sends the clock, which like #VE pushes no error code, through vector 20's gate."""
    idt = windows.image.physical("idt")
    windows.write_physical(idt + 16 * 0xD1, windows.read_physical(idt + 16 * 20, 16))
    with pytest.raises(LabError, match="#VE"):
        windows.run(WAITING)


def test_the_seed_moves_the_kernel_and_the_self_map():
    def layout(seed):
        built = image.build(Profile(nt.own_profile()), {}, False, seed)
        return built.base, built.self_map

    assert all(a != b for a, b in zip(layout(1), layout(2), strict=True))


@pytest.mark.parametrize("profile", real_profiles(), ids=lambda path: path.name[:8])
def test_other_readers_accept_it_under_a_real_profile(machine, profile, tmp_path):
    memory = tmp_path / "memory.raw"
    seed = int(profile.name[:4], 16)
    with nt.boot(machine, profile, kva_shadow=bool(seed % 2), files=FILES, seed=seed) as guest:
        pid = guest.start(WAITING)
        assert guest.run(f"{STANDIN} injection apc {STANDIN}") == nt.Result(0, INJECTED)
        guest.dump_memory(memory)

    expected = [readers.Process(4, 0, "System"), readers.Process(pid, 4, "standin.exe")]
    assert readers.libvmi_processes(memory, profile) == expected
    volatility = readers.Volatility(memory, profile)
    assert volatility.processes() == expected
    dlls = volatility.dlls()
    system = "C:\\Windows\\System32\\"
    paths = ["C:\\Kit\\standin.exe", f"{system}ntdll.dll", f"{system}kernel32.dll"]
    assert [dll.path for dll in dlls] == paths
    images = {(vad.start, vad.end, vad.file) for vad in volatility.vads() if not vad.private}
    assert images == {(dll.base, dll.base + dll.size, dll.path[2:]) for dll in dlls}
    memory.unlink()
