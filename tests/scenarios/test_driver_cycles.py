"""The Windows driver coming and going under load, honestly and not."""

import re

import pytest

from lab.intruder import booted_windows
from lab.nt.kit import DRIVER, standin
from scenarios.harness import long
from scenarios.intruder import MAGIC, WindowsIntruder
from scenarios.windows import attached

ALLOWANCE = 32  # Hellos in a burst. One more is earned each second.
STOPPED = {
    "exploit private": "no effect\nexception 0xc0000005\n",
    "exploit trimmed": "no effect\nexception 0xc0000005\n",
    "hooks store ntdll": "no effect\n",
    "hooks store-after-trim imports": "no effect\n",
}


def frames_of(host, guest):
    report = host.dom0.check("xl dmesg -c > /dev/null; xl debug-keys q; xl dmesg -c")
    return int(re.search(rf"for domain {guest.domain}:.*?nr_pages=(\d+)", report, re.DOTALL)[1])


@pytest.mark.parametrize("driver_first", [long(True), False], ids=["driver-first", "daemon-first"])
def test_the_driver_reloads_under_load_with_protection_unbroken(host, soak, driver_first):
    with booted_windows(host, kva_shadow=driver_first) as guest:
        if driver_first:
            guest.load_driver(DRIVER)
        with attached(host, guest) as windows:
            intruder = WindowsIntruder(host, windows.vesperd, guest)
            if not driver_first:
                guest.load_driver(DRIVER)
            intruder.await_agent()
            # It ends, and prints, only if a page loses what was written to it.
            load = guest.start(f"{standin('block')} ordinary churn 1000000")
            attacks = list(STOPPED.items()) * (25 if soak else 1)
            for attack, stopped in attacks:
                pid = guest.start(f"{standin('block')} {attack}")
                guest.unload_driver()
                guest.load_driver(DRIVER)
                guest.sleep_and_wake()
                assert guest.wait(pid).text == stopped
            assert guest.output(load) == ""
            guest.kill(load)
            actions = [alert["event"]["action"] for alert in windows.vesperd.new_alerts()]
            assert actions == ["blocked"] * len(attacks)
            intruder.await_agent()
            assert intruder.protection() == (True, True)
            assert guest.integrity_ok()


def test_hellos_are_bounded_and_use_nothing_up(host):
    with booted_windows(host) as guest, attached(host, guest) as windows:
        intruder = WindowsIntruder(host, windows.vesperd, guest)
        for page in (0, 0xFFFF_8000_0000_0000, 0x8000_0000_0000_0000):
            with intruder.alerting("not a page of kernel code"):
                assert intruder.kernel("vmcall", MAGIC, 1, page, 1) == (0, 2)
        assert intruder.kernel("offer", 1).value == 1
        frames = frames_of(host, guest)

        # Each load of the module is at a new address.
        taken = sum(intruder.kernel("offer", 1).value for _ in range(4))
        with intruder.alerting("more often than a driver would"):
            taken += intruder.kernel("offer", 500).value
        assert ALLOWANCE - 4 <= taken < 2 * ALLOWANCE

        intruder.load_driver()
        intruder.await_agent()
        assert intruder.protection() == (True, True)
        assert frames_of(host, guest) <= frames + 1  # The gate may or may not share a table.
