"""Bochs, which emulates an Intel CPU with EPT, VMFUNC and #VE on any machine."""

import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from dist import apt
from lab.host import FILES, cached, run

PATCHES = tuple(
    FILES / f"bochs-{name}.patch" for name in ("ept", "interrupts", "snapshot", "speed", "probe")
)
CONFIGURE = (
    *("--with-nogui", "--enable-x86-64", "--enable-vmx=2", "--enable-avx", "--enable-evex"),
    *("--enable-smp", "--enable-pci", "--enable-cpu-level=6", "--enable-all-optimizations"),
    *("--enable-long-phy-address", "--enable-cdrom", "--disable-docbook", "--disable-readline"),
    "CXXFLAGS=-O3",
)
SAMPLE_TICKS = 503  # A prime, so that samples keep step with no loop.
DISK_SLOTS = ("ata0-slave", "ata1-master", "ata1-slave")
# IA32_MISC_ENABLE with fast strings on, so that kernels use `rep movsb` as they do on hardware.
MSRS = "0x1a0 0 00000000 00000001 00000000 00000000 00000000 00000000\n"
# Only blocks that are touched take memory. Bochs starts in time quadratic in their number.
SETTINGS = """\
memory: guest={megabytes}, host=2048, block_size=2048
cpu: model=corei7_skylake_x, count={cpus}, ips=200000000, reset_on_triple_fault=0
cpu: ignore_bad_msrs=1, msrs="msrs"
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/vgabios/vgabios.bin
display_library: nogui
clock: sync=none, time0=utc
pci: enabled=1, chipset=i440fx
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console.log
log: bochs.log
panic: action=fatal
error: action=ignore
"""
# With x2APIC, Xen does not wait between the signals that start a CPU, and a halted one misses some.
SMP_SETTINGS = 'cpu: exclude_features="x2apic"\n'


def build() -> Path:
    """Debian 13's Bochs 3.0, patched. Debian 12's is slower and cannot boot Xen on two CPUs."""

    def make(folder: Path) -> None:
        with TemporaryDirectory(dir=folder) as name:
            source = Path(name)
            apt.fetch_source("trixie", source, "bochs")
            archive = next(source.glob("bochs_3.0*.orig.tar.xz"))
            run("tar", "-xf", archive, "--strip-components=1", cwd=source)
            for patch in PATCHES:
                run("patch", "-p1", "-i", patch, cwd=source)
            run("./configure", *CONFIGURE, cwd=source)
            run("make", f"-j{os.cpu_count()}", cwd=source)
            shutil.move(source / "bochs", folder)

    return (
        cached("bochs", "building Bochs (about 2 minutes)", [*PATCHES, *CONFIGURE], make) / "bochs"
    )


def start(
    bochs: Path, folder: Path, disks: Sequence[str], cpus: int, megabytes: int, probe: bool
) -> subprocess.Popen[bytes]:
    """Run the machine in `folder`: from its saved state if it has one, or else from boot.iso."""
    settings = SETTINGS.format(cpus=cpus, megabytes=megabytes) + SMP_SETTINGS * (cpus > 1)
    for slot, disk in zip(DISK_SLOTS, disks, strict=True):
        settings += f"{slot}: type=disk, mode=flat, path={disk}\n"
    (folder / "bochsrc").write_text(settings)
    (folder / "msrs").write_text(MSRS)
    (folder / "console.log").touch()
    begin = ("-r", "state") if (folder / "state").exists() else ("-f", "bochsrc")
    with (folder / "bochs.out").open("wb") as output:
        # The kernel ends the emulator with us, however we die.
        return subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", bochs, "-q", *begin],
            cwd=folder,
            env=os.environ | ({"BOCHS_PROBE": str(SAMPLE_TICKS)} if probe else {}),
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C in the lab's shell is not for it.
            stdout=output,
            stderr=output,
        )


def save_and_stop(process: subprocess.Popen[bytes], folder: Path) -> None:
    (folder / "state").mkdir()
    process.send_signal(signal.SIGUSR1)
    process.wait(timeout=120)
