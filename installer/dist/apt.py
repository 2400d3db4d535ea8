"""Debian's archive, by way of the mirrors that this machine's apt already uses."""

from pathlib import Path

from dist.common import BuildError, run

APT = ("apt-get", "-qq", "-o", "APT::Sandbox::User=root", "-o", "Debug::NoLocking=1")
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
RELEASE = "bookworm"


def _mirror(suite: str) -> str | None:
    query = ("--format", "$(REPO_URI)", "Origin: Debian", f"Codename: {suite}")
    return next(iter(run("apt-get", "indextargets", *query).decode().split()), None)


def _main_mirror() -> str:
    if mirror := _mirror(RELEASE):
        return mirror
    raise BuildError("apt has no Debian 12 mirror; this needs Debian 12")


def bootstrap(tar: Path, *options: str) -> None:
    """Install a fresh Debian 12, with its security updates, into a tar file."""
    security = f"{RELEASE}-security"
    if not (mirror := _mirror(security)):
        raise BuildError(f"apt has no source for {security}; add one, and run `apt-get update`")
    run(
        *("mmdebstrap", "--variant=apt", f"--keyring={KEYRING}", *options, RELEASE, str(tar)),
        *(f"deb {_main_mirror()} {RELEASE} main", f"deb {mirror} {security} main"),
    )


def fetch_source(suite: str, folder: Path, *packages: str) -> None:
    """Download source packages of any release."""
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "src.list").write_text(
        f"deb-src [signed-by={KEYRING}] {_main_mirror()} {suite} main\n"
    )
    options = private(
        {
            "Etc::sourcelist": folder / "src.list",
            "Etc::sourceparts": "-",
            "State::lists": folder / "lists",
        }
    )
    run(*APT, *options, "update")
    run(*APT, *options, "source", "--download-only", *packages, cwd=folder)


def private(folders: dict[str, Path | str]) -> list[str]:
    """Point apt at private folders, and keep it from rewriting the host's own caches."""
    folders = {**folders, "Cache::pkgcache": "", "Cache::srcpkgcache": ""}
    return [f"-oDir::{name}={value}" for name, value in folders.items()]
