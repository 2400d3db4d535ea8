"""Where vesperd runs on a host: in a security VM, or in dom0."""

from enum import Enum

from . import boot
from .appliance import Appliance
from .errors import InstallError
from .host import DAEMON, LINK, OFF, Host


class Mode(Enum):
    DOM0 = "dom0"
    VM = "vm"

    def __str__(self) -> str:
        return "dom0" if self is Mode.DOM0 else "a security VM"


def current(host: Host, appliance: Appliance) -> Mode | None:
    in_vm = bool(appliance.vms) or host.facts.services[LINK] != OFF
    in_dom0 = host.facts.services[DAEMON] != OFF
    if in_vm and in_dom0:
        raise InstallError(
            "it has both a security VM and vesperd in dom0; run `uninstall`, then `install`"
        )
    return Mode.VM if in_vm else Mode.DOM0 if in_dom0 else None


def allowed(host: Host) -> tuple[Mode, str]:
    """The best that the host allows, and why."""
    if not boot.flask_enforcing(host.facts.running_options):
        return Mode.DOM0, "Xen does not run with flask=enforcing"
    if host.facts.flask_ready is None:
        return Mode.VM, "FLASK is enforcing; dom0 instead if its policy lacks Vesper's type"
    if not host.facts.flask_ready:
        return Mode.DOM0, "FLASK is enforcing, but its policy lacks Vesper's type"
    return Mode.VM, "FLASK is enforcing, and its policy has Vesper's type"


def choose(host: Host, appliance: Appliance, asked: Mode | None) -> tuple[Mode, str]:
    in_use = current(host, appliance)
    best, why = allowed(host)
    if in_use and asked and asked is not in_use:
        raise InstallError(
            f"Vesper already runs in {in_use}; to change that, `uninstall` first. The policy, "
            "profiles and alerts do not move by themselves"
        )
    mode = in_use or asked or best
    if mode is Mode.VM and best is Mode.DOM0:
        fix = "restore that, or `uninstall`" if in_use else "use --mode dom0"
        raise InstallError(f"it cannot have a security VM: {why}; {fix}")
    return mode, "as it does now" if in_use else "as asked" if asked else why
