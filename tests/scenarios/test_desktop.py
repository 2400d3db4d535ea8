"""An HVM guest with a device model, VGA and 6 GiB, as Windows desktops are."""

import pytest

from lab import hvm
from lab.machine import GUEST, power_on_model
from scenarios.harness import kernel_complaints, prepare, protected

SCREEN_PAGES, PIXELS = 63, 320 * 200  # As in desktop.c.
FOUR_GIB = 1 << 20
BLOCKED = (0, ["no effect", "signal 11"], {("exploit", "blocked")})


@pytest.fixture
def desktop():
    with power_on_model(hvm.model()) as lab:
        prepare(lab)
        yield lab


def screen(lab):
    """The device model's picture. Drawing it has Xen log the next write to each page."""
    lab.dom0.check(f"xl qemu-monitor-command {GUEST} 'screendump /tmp/screen.ppm'")
    return set(lab.dom0.run("cat /tmp/screen.ppm").stdout[-3 * PIXELS :])


def paint(lab, folder, grey):
    """How many pages Xen was logging."""
    logged = int(lab.guest.check(f"/work/{folder}/standin desktop paint {grey}"))
    assert screen(lab) == {grey}
    return logged


@pytest.mark.long
def test_a_desktop_is_protected_and_runs_on_after_we_detach(desktop):
    desktop.guest.check("cd /work/free; ./standin desktop set-mode; ./standin desktop plant")
    assert int(desktop.guest.check("grep MemTotal /proc/meminfo").split()[1]) > 5.5 * 2**20
    assert desktop.guest.check("/work/free/standin desktop run-planted 0") == "effect\n"
    for _ in range(2):  # The first picture of a new mode is drawn without the log.
        screen(desktop)

    with protected(desktop, agent=True) as guest:
        # Xen is logging these two pages, so no view can be given rights to them.
        assert guest.run("block/standin desktop run-planted 0").summary == BLOCKED
        assert guest.run("free/standin desktop run-planted 1").lines == ["no effect", "signal 4"]
        for grey in (40, 80):
            assert paint(desktop, "kill", grey) == SCREEN_PAGES
        guest.run("free/standin desktop plant")
        screen(desktop)
        assert guest.run("free/standin desktop run-planted 0").lines == ["effect"]
        assert guest.run("free/standin desktop run-planted 1").lines == ["no effect", "signal 4"]
        assert guest.run("block/standin desktop run-planted 0").summary == BLOCKED

        lowest_frame, low_tables = map(int, guest.run("kill/standin desktop frames").lines)
        assert (lowest_frame >= FOUR_GIB, low_tables) == (True, 0)
        assert guest.run("block/standin exploit heap").summary == BLOCKED
        for protection, attack in {
            "hooks": "block/standin hooks store libc",
            "injection": "free/standin injection vector-write block/standin",
        }.items():
            outcome = guest.run(attack)
            assert (outcome.lines[0], outcome.verdicts) == ("no effect", {(protection, "blocked")})
        assert guest.run("kill/standin ordinary churn").summary == (0, ["effect"], set())
        assert guest.vesperd.counters()["agent_filtered"] > 0

    assert paint(desktop, "free", 120) == SCREEN_PAGES
    assert desktop.guest.check("/work/block/standin exploit heap") == "effect\n"
    assert kernel_complaints(desktop) == []
