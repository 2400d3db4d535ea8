"""Debian packages, fetched and unpacked but never installed: the host's boot loader stays as is."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from dist.apt import APT, private
from lab.host import LabError, run


def kernel_package() -> str:
    if found := re.search(r"Depends: (linux-image-\S+)", _record("linux-image-amd64")):
        return found[1]
    raise LabError("apt knows no linux-image-amd64; run `apt-get update`")


def versions(packages: Sequence[str]) -> list[str]:
    """What apt would fetch today, to key a cache by."""
    return re.findall(r"^Version: (\S+)", _record(*packages), re.MULTILINE)


@cache
def _record(*packages: str) -> str:
    return run("apt-cache", "show", "--no-all-versions", *packages).decode()


def unpack(packages: Sequence[str], root: Path, *, with_dependencies: bool = False) -> None:
    with TemporaryDirectory(dir=root.parent) as name:
        scratch = Path(name)
        if with_dependencies:
            (scratch / "partial").mkdir()
            (scratch / "status").touch()
            run(
                *APT,
                *private({"State::status": scratch / "status", "Cache::archives": scratch}),
                *("install", "-y", "--download-only", "--no-install-recommends", *packages),
            )
        else:
            run(*APT, "download", *packages, cwd=scratch)
        root.mkdir(exist_ok=True)
        for deb in sorted(scratch.glob("*.deb")):
            tar = run("dpkg-deb", "--fsys-tarfile", deb)
            run("tar", "-x", "--keep-directory-symlink", "-C", root, stdin=tar)
