"""The guest's module and libvesper in the Linux guest, and programs with a known working set."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lab import module
from lab.host import BUILD
from lab.machine import Lab

LIBRARY = "/usr/lib/x86_64-linux-gnu/libvesper.so.0"


def install(lab: Lab) -> None:
    lab.guest.put({"/tmp/vesper.ko": module.tracker(), LIBRARY: BUILD / "sdk/libvesper.so.0"})
    lab.guest.check("insmod /tmp/vesper.ko; sync")


@dataclass(frozen=True)
class HotArray:
    """A loop over the start of an array, all of which has been written once."""

    lab: Lab
    pid: int
    address: int

    def progress(self) -> tuple[int, int]:
        """Its passes so far, and the time in ticks."""
        script = f"kill -USR1 {self.pid}; sleep 0.05; tail -n 1 /tmp/hot"
        passes, ticks = self.lab.guest.check(script).split()
        return int(passes), int(ticks)


@contextmanager
def hot_array(lab: Lab, total_mib: int, hot_mib: int, loop: str) -> Iterator[HotArray]:
    pid, address = lab.guest.check(
        f": > /tmp/hot; /work/memory-work hot {total_mib} {hot_mib} {loop} > /tmp/hot &\n"
        "until [ -s /tmp/hot ]; do sleep 0.05; done; echo $!; cat /tmp/hot"
    ).split()
    try:
        yield HotArray(lab, int(pid), int(address))
    finally:
        lab.guest.check(f"kill {pid}")
