"""The Linux guest's disk: Debian's own kernel and programs, with no init system."""

import shutil
from pathlib import Path

from lab import debian
from lab.host import BUILD, FILES, cached, install, run
from lab.kernel import Kernel

PACKAGES = (
    *("bash", "coreutils", "dash", "grep", "libstdc++6", "sed", "tar"),
    *("luajit", "python3", "sqlite3", "xz-utils"),
)
DISK_SIZE = "3024M"  # Whole cylinders, as Bochs wants, with room for files of 1 GiB.
MODULES = ("xen-blkfront", "crc32c_generic", "ext4", "zram")


def build(kernel: Kernel) -> Path:
    mailboxd = BUILD / "tests/lab/mailboxd"
    init = FILES / "guest-init"

    def make(folder: Path) -> None:
        root = folder / "root"
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / "usr" / name).mkdir(parents=True)
            (root / name).symlink_to(f"usr/{name}")
        debian.unpack(PACKAGES, root, with_dependencies=True)
        for name in ("doc", "info", "locale", "man"):
            shutil.rmtree(root / "usr/share" / name)
        for name in ("dev", "proc", "run", "sys", "tmp", "work", "usr/local/busybox"):
            (root / name).mkdir(parents=True, exist_ok=True)
        (root / "etc/passwd").write_text("root:x:0:0::/work:/bin/sh\n")
        (root / "etc/group").write_text("root:x:0:\n")
        # What the packages' own scripts would have done.
        run("/usr/bin/python3", "-m", "compileall", "-q", "-s", root, "-p", "/", root / "usr/lib")
        install(kernel.busybox, root / "usr/bin/busybox")
        for name in ("poweroff", "reboot"):  # The kernel runs these when Xen's tools ask.
            (root / "usr/sbin" / name).write_text(f"#!/bin/sh\nexec /usr/bin/busybox {name} -f\n")
            (root / "usr/sbin" / name).chmod(0o755)
        install(mailboxd, root / "usr/sbin/mailboxd")
        install(kernel.bzimage, root / "boot/vmlinuz")
        kernel.pack_initramfs(folder / "initramfs", init, MODULES, root / "boot/initrd")
        run("mke2fs", "-q", "-t", "ext4", "-b", "4096", "-d", root, folder / "root.img", DISK_SIZE)
        shutil.rmtree(root)
        shutil.rmtree(folder / "initramfs")

    inputs = [Path(__file__), init, mailboxd, kernel.folder.name, *debian.versions(PACKAGES)]
    return cached("guest", "building the guest's disk", inputs, make) / "root.img"
