"""The stand-ins of tests/guests/intruder, run the same way on both guests."""

import struct
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pefile

from lab.host import BUILD, run
from lab.intruder import PROGRAMS, parse
from lab.nt.kit import DRIVER, standin

PAGE = 4096
RESERVED = 6 << 30  # Where vesperd puts its frames, in a guest with up to 1 GiB.
SECOND = 200_000_000  # Ticks.
MAGIC = 0x3152455053455600


@cache
def place(name):
    """The offset of a label of gate.S."""
    symbols = run("nm", BUILD / "agent-driver/core/agent.elf").decode().splitlines()
    return next(int(line.split()[0], 16) for line in symbols if line.split()[-1] == name)


class Intruder:
    """A guest, with vesperd's alerts and counters. User-mode routes run in a protected process."""

    def __init__(self, lab, vesperd):
        self.lab, self.vesperd = lab, vesperd
        self._reasons = []

    def alerts_raised(self):
        counters = self.vesperd.counters()
        return counters["alerts"] + counters["alerts_folded"]

    def complaints(self):
        """The reasons of all the alerts so far, which must not be verdicts."""
        self._reasons += [alert["event"]["reason"] for alert in self.vesperd.new_alerts()]
        return self._reasons

    @contextmanager
    def alerting(self, reason):
        """An alert that repeats an earlier one is only counted."""
        before = self.alerts_raised()
        yield
        assert self.alerts_raised() > before
        assert any(reason in said for said in self.complaints()), self._reasons

    def await_agent(self):
        for _ in range(20):
            if self.vesperd.counters()["agent"]:
                return
            self.lab.dom0.check("sleep 0.5")
        raise AssertionError("the agent did not come on")

    def peek(self, name):
        """Reads a field of the gate's header, which only a kernel can."""
        return self.kernel("peek", self.leaving_switch, self.gate + place(name)).value

    @property
    def leaving_switch(self):
        return self.gate + place("left_view") - len(b"\x0f\x01\xd4")

    def protection(self):
        """Whether an attack is stopped and reported, and whether the agent helped meanwhile."""
        self.complaints()
        before = self.vesperd.counters()["agent_writes"]
        stopped = self.exploit().startswith("no effect")
        reported = [a["event"]["action"] for a in self.vesperd.new_alerts()] == ["blocked"]
        return stopped and reported, self.vesperd.counters()["agent_writes"] != before


class LinuxIntruder(Intruder):
    INVALID, REFUSED = 4, 11

    def __init__(self, lab, vesperd):
        super().__init__(lab, vesperd)
        self.gate = self.kernel("find-handler").value - place("entry")

    def user(self, *words):
        return parse(self.lab.guest.check(f"/work/block/intruder user {' '.join(map(str, words))}"))

    def kernel(self, *words):
        return parse(self.lab.guest.check(f"/work/intruder kernel {' '.join(map(str, words))}"))

    def exploit(self):
        return self.lab.guest.check("/work/block/standin exploit anonymous")


class WindowsIntruder(Intruder):
    INVALID, REFUSED = 0xC000001D, 0xC0000005

    def __init__(self, lab, vesperd, guest):
        super().__init__(lab, vesperd)
        self.guest = guest

    def load_driver(self):
        (gate,) = (s for s in pefile.PE(DRIVER).sections if s.Name.startswith(b".gate"))
        self.gate = self.guest.load_driver(DRIVER) + gate.VirtualAddress

    def user(self, *words):
        result = self.guest.run(rf"C:\Apps\block\intruder.exe user {' '.join(map(str, words))}")
        assert result.status == 0
        return parse(result.text)

    def kernel(self, route, *arguments):
        with TemporaryDirectory() as folder:
            driver = Path(folder, "intruder.sys")
            driver.write_bytes(self.driver_for(route, *arguments))
            self.guest.load_driver(driver)
        self.guest.unload_driver()
        return parse(self.guest.debug_log())

    @staticmethod
    def driver_for(route, *arguments):
        request = struct.Struct("<24s5Q")
        wanted = request.pack(route.encode(), *arguments, *[0] * (5 - len(arguments)))
        blank = request.pack(b"the lab's request", *[0] * 5)
        return (PROGRAMS / "intruder.sys").read_bytes().replace(blank, wanted)

    def exploit(self):
        return self.guest.run(f"{standin('block')} exploit trimmed").text
