"""Our own programs for the guest, from tests/guests/linux."""

from collections.abc import Iterable

from lab.host import BUILD
from lab.machine import Lab

NAMES = (
    *("standin", "first32", "first64", "ticks", "kernel-bytes", "table-writes"),
    *("library.so", "bare.so", "payload.so", "payload.dll"),
)


def install(lab: Lab, folders: Iterable[str] = ()) -> None:
    """Put them in /work, with copies of the stand-ins in each folder so a policy can name those."""
    lab.guest.put({f"/work/{name}": BUILD / "tests/guests/linux" / name for name in NAMES})
    copies = "".join(f"mkdir -p {name}; cp standin first32 first64 {name}\n" for name in folders)
    lab.guest.check(f"cd /work\n{copies}sync")


def start_swap(lab: Lab) -> None:
    lab.guest.check("echo 256M > /sys/block/zram0/disksize; mkswap /dev/zram0; swapon /dev/zram0")
