"""The test module for the Linux guest's kernel, built against Debian's headers for it."""

import shutil
from pathlib import Path

from lab import debian
from lab.host import ROOT, cached, run

SOURCES = (ROOT / "tests/guests/module", ROOT / "tests/guests/intruder", ROOT / "sdk/include")


def _headers() -> Path:
    release = debian.kernel_package().removeprefix("linux-image-")
    packages = [
        f"linux-headers-{release}",
        f"linux-headers-{release.removesuffix('amd64')}common",
        f"linux-kbuild-{'.'.join(release.split('.')[:2])}",
    ]

    def make(folder: Path) -> None:
        debian.unpack(packages, folder / "root")
        # It names the common headers by the path at which they would be installed.
        makefile = folder / f"root/usr/src/{packages[0]}/Makefile"
        makefile.write_text(f"include $(CURDIR)/../{packages[1]}/Makefile\n")

    folder = cached("headers", "fetching the kernel's headers", debian.versions(packages), make)
    return folder / "root/usr/src" / packages[0]


def build() -> Path:
    headers = _headers()

    def make(folder: Path) -> None:
        for source in SOURCES:
            shutil.copytree(source, folder, dirs_exist_ok=True)
        run("make", "-C", headers, f"M={folder}", "modules")
        run("strip", "--strip-debug", folder / "intruder.ko")

    files = [path for source in SOURCES for path in sorted(source.rglob("*")) if path.is_file()]
    return (
        cached("module", "building the test module", [str(headers), *files], make) / "intruder.ko"
    )
