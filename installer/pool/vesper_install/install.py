"""`install` and `upgrade`. Every host is examined before any is changed."""

from collections.abc import Sequence
from dataclasses import dataclass

from . import boot, mode
from .appliance import Appliance
from .changes import Changes
from .console import say
from .errors import InstallError
from .host import DAEMON, ON, Host, on
from .mode import Mode
from .package import Package
from .release import Release, Rpm
from .ssh import Ssh


@dataclass(frozen=True)
class Request:
    release: Release
    rpm: Rpm
    upgrade: bool
    previous: Rpm | None
    mode: Mode | None
    sr: str | None
    network: str | None


def install(hosts: Sequence[Host], ssh: Ssh, request: Request, changes: Changes) -> list[str]:
    targets = []
    for host in hosts:
        with on(host):
            if _examine(host, ssh, request):
                targets.append(host)
    if not targets:
        raise InstallError("Vesper is on none of these hosts; use `install`")
    steps = []
    with changes:
        for host in targets:
            with on(host):
                _install_package(host, ssh, request, changes)
                steps += _configure(host, request, changes)
    return steps


def _examine(host: Host, ssh: Ssh, request: Request) -> bool:
    host.survey()
    old, new = host.facts.build, request.rpm.build
    if request.upgrade and old is None:
        say(f"{host.name}: not installed, so left alone")
        return False
    if faults := host.faults():
        raise InstallError("; ".join(faults))
    if old is None:
        host.survey_without_plugin(ssh)
    elif request.upgrade:
        kept = Package(ssh, host).kept()
        given = request.previous and request.previous.build == old
        if old != new and old.digest not in kept and not given:
            raise InstallError(
                f"it has no copy of its {old} to go back to; give that very RPM as --previous-rpm"
            )
    elif old != new:
        raise InstallError(f"it has another build, {old}; use `upgrade`")

    appliance = Appliance(host)
    if mode.choose(host, appliance, request.mode)[0] is Mode.VM and _in_use(host, request):
        image = request.release.appliance(new.version)
        if appliance.current and not appliance.is_from(image) and not request.upgrade:
            raise InstallError("its security VM is from another image; use `upgrade`")
        appliance.place(request.sr, request.network)
    return True


def _in_use(host: Host, request: Request) -> bool:
    """An upgrade does not turn on what someone has turned off."""
    return not request.upgrade or mode.current(host, Appliance(host)) is not None


def _install_package(host: Host, ssh: Ssh, request: Request, changes: Changes) -> None:
    package, old, new = Package(ssh, host), host.facts.build, request.rpm.build
    if old != new:
        if old and request.previous and request.previous.build == old:
            package.keep(changes, request.previous)
        package.install(changes, request.rpm)
        if not changes.dry_run:
            host.survey()
            if host.facts.build is None:
                raise InstallError("the RPM has no XAPI plugin; build it from Vesper's source RPM")
    if request.upgrade:
        package.prune(changes, [new])


def _configure(host: Host, request: Request, changes: Changes) -> list[str]:
    if not _in_use(host, request):
        return [f"{host.name}: Vesper is turned off there; `install` turns it on"]
    appliance = Appliance(host)
    chosen, why = mode.choose(host, appliance, request.mode)
    say(f"{host.name}: Vesper runs in {chosen} ({why})")
    for key in boot.KEYS:
        words = host.facts.boot_options[key]
        if not boot.suits(key, words):
            host.set_boot_option(changes, key, boot.wanted(key, words), original=words)
    if chosen is Mode.DOM0:
        if not request.upgrade:
            host.set_service(changes, DAEMON, ON)
        return host.pending_reboot()
    image = request.release.appliance(request.rpm.build.version)
    appliance.deploy(changes, image, appliance.place(request.sr, request.network))
    return host.pending_reboot() + appliance.autostart_step()
