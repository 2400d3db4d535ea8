"""Our own programs for the guest, from tests/guests/linux."""

from collections.abc import Iterable

from lab.host import BUILD
from lab.machine import Lab

STAND_INS = ("standin", "first32", "first64")
NAMES = (
    *STAND_INS,
    *("ticks", "kernel-bytes", "memory-work", "table-writes"),
    *("library.so", "bare.so", "payload.so", "payload.dll", "generator.so"),
)


def install(lab: Lab, folders: Iterable[str] = ()) -> None:
    """Put them in /work, with copies of the stand-ins in each folder so a policy can name those."""
    places = [*NAMES, *(f"{folder}/{name}" for folder in folders for name in STAND_INS)]
    built = BUILD / "tests/guests/linux"
    lab.guest.put({f"/work/{place}": built / place.rpartition("/")[2] for place in places})
    lab.guest.check("sync")


def start_swap(lab: Lab) -> None:
    lab.guest.check("echo 256M > /sys/block/zram0/disksize; mkswap /dev/zram0; swapon /dev/zram0")
