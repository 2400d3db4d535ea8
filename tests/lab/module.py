"""Modules for the Linux guest's kernel, built against Debian's headers for it."""

import shutil
from pathlib import Path

from lab import debian
from lab.host import ROOT, cached, run


def headers_folder() -> Path:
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


def _build(name: str, *folders: str) -> Path:
    headers = headers_folder()
    sources = [ROOT / folder for folder in (*folders, "sdk/include")]

    def make(folder: Path) -> None:
        for source in sources:
            shutil.copytree(source, folder, dirs_exist_ok=True)
        run("make", "-C", headers, f"M={folder}", "KCFLAGS=-Werror", "modules")
        run("strip", "--strip-debug", folder / f"{name}.ko")

    files = [path for source in sources for path in sorted(source.rglob("*")) if path.is_file()]
    folder = cached(f"{name}.ko", f"building {name}.ko", [str(headers), *files], make)
    return folder / f"{name}.ko"


def build() -> Path:
    """The tests' own."""
    return _build("intruder", "tests/guests/module", "tests/guests/intruder")


def tracker() -> Path:
    """The one that we ship."""
    return _build("vesper", "agent-driver/linux")
