"""One boot of the lab: an emulated host whose dom0 and guest run any number of scripts."""

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab import bochs, dom0, guest, kernel
from lab.host import LabError, cached, run, scratch_folder
from lab.mailbox import Mailbox

GUEST = "guest"
GUEST_CONFIG = """\
name = "{name}"
type = "pvh"
kernel = "/grub"
memory = 256
vcpus = {vcpus}
altp2m = "external"
disk = ["vdev=xvda,backendtype=phy,script=/etc/xen/block,target=/dev/guest-root",
        "vdev=xvdb,backendtype=phy,script=/etc/xen/block,target=/dev/guest-mailbox"]
"""
BOOT_PATIENCE = 900.0
FATAL = re.compile(r"Kernel panic|Panic on CPU|domain_crash|Triple fault")


DISKS = ("dom0.mailbox", "root.img", "guest.mailbox")


@dataclass(frozen=True)
class Parts:
    emulator: Path
    kernel: kernel.Kernel
    disc: Path
    root_image: Path

    @staticmethod
    def build() -> "Parts":
        linux = kernel.fetch()
        return Parts(bochs.build(), linux, dom0.build(linux), guest.build(linux))


class Lab:
    def __init__(self, parts: Parts, folder: Path, vcpus: int) -> None:
        self.parts = parts
        self._folder = folder
        self._vcpus = vcpus
        self._failure: str | None = None
        self.dom0 = Mailbox("dom0", folder / DISKS[0], self)
        self.guest = Mailbox("the guest", folder / DISKS[2], self)
        (folder / "boot.iso").symlink_to(parts.disc)
        # Two emulated CPUs are slower than one, so only a guest that can use them gets them.
        self._bochs = bochs.start(parts.emulator, folder, DISKS, cpus=min(vcpus, 2))

    def boot_guest(self) -> None:
        """Boot the guest from a clean disk, in place of any that is running."""
        self.dom0.run(f"xl destroy {GUEST}", timeout=BOOT_PATIENCE)
        self.guest.reset()
        _copy(self.parts.root_image, self._folder / DISKS[1])
        config = GUEST_CONFIG.format(name=GUEST, vcpus=self._vcpus).encode()
        self.dom0.check(
            "cat > /etc/xen/guest.cfg; xl create -q /etc/xen/guest.cfg", config, BOOT_PATIENCE
        )
        self.guest.check("true", timeout=BOOT_PATIENCE)

    def console(self) -> str:
        """The serial line, which carries Xen's, dom0's and the guest's consoles."""
        log = (self._folder / "console.log").read_bytes().decode(errors="replace")
        return re.sub(r"\x1b\[[0-9;]*[A-Za-z]|[\x1b\r]", "", log)

    def save(self) -> None:
        with self.running():
            bochs.save_and_stop(self._bochs, self._folder)

    def power_off(self) -> None:
        self._bochs.kill()
        self._bochs.wait()

    @contextmanager
    def running(self) -> Iterator[None]:
        """The lab's time passes only while we wait for it, since an idle Bochs fills a core."""
        self._bochs.send_signal(signal.SIGCONT)
        try:
            yield
        finally:
            self._bochs.send_signal(signal.SIGSTOP)

    def watch(self, hang: str | None = None) -> None:
        """Raise, with the consoles, if the lab has died or `hang` gives a reason to give up."""
        if not self._failure:
            if self._bochs.poll() is not None:
                said = (self._folder / "bochs.out").read_text(errors="replace")
                self._failure = f"Bochs stopped:\n{said[-1000:]}"
            elif crash := FATAL.search(self.console()):
                self._failure = f"the lab crashed: {crash[0]}"
            else:
                self._failure = hang
        if self._failure:
            tail = "\n".join(self.console().splitlines()[-120:])
            raise LabError(f"{self._failure}\n--- consoles of Xen, dom0 and the guest ---\n{tail}")


def _copy(source: Path, target: Path) -> None:
    run("cp", "--sparse=always", source, target)


def booted(parts: Parts, vcpus: int) -> Path:
    """The whole emulated machine, saved just after it has booted. Booting takes minutes."""

    def make(folder: Path) -> None:
        _copy(parts.root_image, folder / DISKS[1])
        lab = Lab(parts, folder, vcpus)
        try:
            lab.boot_guest()
            lab.save()
        finally:
            lab.power_off()

    inputs = [
        GUEST_CONFIG,
        bochs.SETTINGS,
        *(path.parent.name for path in (parts.emulator, parts.disc, parts.root_image)),
    ]
    what = (
        f"booting Xen, dom0 and a guest with {vcpus} vCPU{'s' * (vcpus > 1)} (once; a few minutes)"
    )
    return cached(f"machine{vcpus}", what, inputs, make)


@contextmanager
def power_on(vcpus: int = 1) -> Iterator[Lab]:
    """A lab of its own, with the guest running."""
    parts = Parts.build()
    saved = booted(parts, vcpus)
    with scratch_folder() as folder:
        (folder / "state").symlink_to(saved / "state")
        for disk in DISKS:
            _copy(saved / disk, folder)
        lab = Lab(parts, folder, vcpus)
        try:
            lab.guest.check("true")
            yield lab
        finally:
            lab.power_off()
