"""The RPM in dom0. The host keeps a copy of the one installed, for a failed upgrade to go back
to."""

import re
from collections.abc import Sequence

from .changes import Changes
from .errors import InstallError
from .host import OFF, Host
from .release import Build, File, Rpm
from .ssh import Ssh

STORE = "/var/lib/vesper/packages"
DATA = ("/etc/vesper", "/var/lib/vesper", "/var/log/vesper", "/etc/default/vesperd")


class Package:
    def __init__(self, ssh: Ssh, host: Host) -> None:
        self._ssh, self._host = ssh, host

    def kept(self) -> list[str]:
        """The digests of the builds that the host has a copy of."""
        listing = self._run(f"if [ -d {STORE} ]; then ls {STORE}; fi")
        return re.findall(r"^([0-9a-f]{40})\.rpm$", listing, re.MULTILINE)

    def keep(self, changes: Changes, rpm: Rpm) -> None:
        # A copy that an earlier run left may be damaged, so it is replaced, though not removed.
        was_kept = rpm.build.digest in self.kept()
        changes.step(
            f"{self._host.name}: copy {rpm.file.path.name} to {STORE}",
            lambda: self._copy(rpm.file, rpm.build.digest),
            lambda: self._discard([] if was_kept else [rpm.build.digest]),
        )

    def install(self, changes: Changes, rpm: Rpm) -> None:
        host, new, old = self._host, rpm.build, self._host.facts.build
        services = {name: state for name, state in host.facts.services.items() if state != OFF}
        rebuilt = old is not None and str(old) == str(new)
        replace = "--replacepkgs --replacefiles " if rebuilt else ""

        def resume() -> None:
            # The RPM restarts what was running, but does not notice if that then dies.
            for name, state in services.items():
                host.apply_service(name, state)

        def do() -> None:
            self._run(f"rpm -U {replace}{STORE}/{new.digest}.rpm")
            if self._installed() != [new.digest]:
                raise InstallError("rpm did not install it; see `rpm -q vesper` on the host")
            resume()

        def undo() -> None:
            if old is None:
                self._erase()
            elif self._installed() != [old.digest]:
                self._run(f"rpm -U --oldpackage {replace or '--replacepkgs '}{_path(old)}")
                resume()

        self.keep(changes, rpm)
        changes.step(f"{host.name}: install {new}" + (f" over {old}" if old else ""), do, undo)

    def prune(self, changes: Changes, current: Sequence[Build]) -> None:
        if stale := sorted(set(self.kept()) - {build.digest for build in current}):
            changes.delete_at_end(
                f"{self._host.name}: delete the RPMs that are no longer needed from {STORE}",
                lambda: self._discard(stale),
            )

    def remove(self, changes: Changes, purge: bool) -> None:
        name = self._host.name
        if self._installed():
            changes.delete_at_end(f"{name}: remove the vesper package", self._erase)
        self.prune(changes, [])
        folders = " ".join(DATA)
        if purge and self._run(f"for f in {folders}; do if [ -e $f ]; then echo $f; fi; done"):
            changes.delete_at_end(
                f"{name}: delete {', '.join(DATA)}", lambda: self._run(f"rm -rf {folders}")
            )

    def _run(self, command: str) -> str:
        return self._ssh.run(self._host.record, command)

    def _installed(self) -> list[str]:
        # Unlike -q alone, -qa does not fail on a package that is absent.
        return self._run("rpm -qa --qf '%{SHA1HEADER}\\n' vesper").split()

    def _erase(self) -> None:
        if self._installed():
            self._run("rpm -e vesper")

    def _copy(self, file: File, digest: str) -> None:
        part = f"{STORE}/upload"
        command = f"mkdir -p {STORE} && cat > {part} && sha256sum < {part}"
        if self._ssh.run(self._host.record, command, file.path).split()[:1] != [file.sha256]:
            raise InstallError("the copy on the host differs from the file; try again")
        self._run(f"mv {part} {STORE}/{digest}.rpm")

    def _discard(self, digests: Sequence[str]) -> None:
        files = "".join(f" {STORE}/{digest}.rpm" for digest in digests)
        self._run(
            f"rm -f {STORE}/upload{files} && "
            f"if [ -d {STORE} ]; then rmdir --ignore-fail-on-non-empty {STORE}; fi"
        )


def _path(build: Build) -> str:
    # The digest came from the host, and is about to be part of a shell command.
    if not re.fullmatch("[0-9a-f]{40}", build.digest):
        raise InstallError(f"rpm gave {build.digest} as the installed package's digest")
    return f"{STORE}/{build.digest}.rpm"
