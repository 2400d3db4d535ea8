"""Debian packages, fetched and unpacked but never installed: the host's boot loader stays as is."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from lab.host import LabError, run

APT = ("apt-get", "-qq", "-o", "APT::Sandbox::User=root", "-o", "Debug::NoLocking=1")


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
                *_options({"State::status": scratch / "status", "Cache::archives": scratch}),
                *("install", "-y", "--download-only", "--no-install-recommends", *packages),
            )
        else:
            run(*APT, "download", *packages, cwd=scratch)
        root.mkdir(exist_ok=True)
        for deb in sorted(scratch.glob("*.deb")):
            tar = run("dpkg-deb", "--fsys-tarfile", deb)
            run("tar", "-x", "--keep-directory-symlink", "-C", root, stdin=tar)


def fetch_source(package: str, suite: str, folder: Path) -> None:
    """Download a source package of another release, from the mirror that apt already uses."""
    query = ("--format", "$(REPO_URI)", "Origin: Debian", "Codename: bookworm")
    mirrors = run("apt-get", "indextargets", *query).decode().split()
    if not mirrors:
        raise LabError("apt has no Debian 12 mirror; the lab runs on Debian 12")
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "src.list").write_text(f"deb-src [signed-by={keyring}] {mirrors[0]} {suite} main\n")
    options = _options(
        {
            "Etc::sourcelist": folder / "src.list",
            "Etc::sourceparts": "-",
            "State::lists": folder / "lists",
        }
    )
    run(*APT, *options, "update")
    run(*APT, *options, "source", "--download-only", package, cwd=folder)


def _options(folders: dict[str, Path | str]) -> list[str]:
    """Point apt at private folders, and keep it from rewriting the host's own caches."""
    folders = {**folders, "Cache::pkgcache": "", "Cache::srcpkgcache": ""}
    return [f"-oDir::{name}={value}" for name, value in folders.items()]
