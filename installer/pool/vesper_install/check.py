"""`check`: what each host allows and what is on it. It only reads."""

from collections.abc import Sequence

from . import boot, mode
from .appliance import Appliance
from .console import say
from .errors import InstallError
from .host import DAEMON, LINK, ON, Host
from .mode import Mode
from .ssh import Ssh


def check(hosts: Sequence[Host], ssh: Ssh) -> list[str]:
    steps = []
    for host in hosts:
        try:
            steps += [f"{host.name}: {fault}" for fault in host.faults()] or _examine(host, ssh)
        except InstallError as error:
            steps.append(f"{host.name}: {error}")
    return steps


def _examine(host: Host, ssh: Ssh) -> list[str]:
    host.survey()
    facts = host.facts
    if facts.build is None:
        host.survey_without_plugin(ssh)
    appliance = Appliance(host)
    chosen, why = mode.choose(host, appliance, None)
    if facts.build is None:
        say(f"{host.name}: not installed. Vesper would run in {chosen} ({why})")
        if host.pending_reboot():
            say(f"{host.name}: it will need a reboot, for Xen's options altp2m=1 ept=no-ad")
        return []

    say(f"{host.name}: {facts.build}, for {chosen}")
    service = LINK if chosen is Mode.VM else DAEMON
    faults = [] if facts.services[service] == ON else [f"{service} is stopped or disabled"]
    if chosen is Mode.VM and (appliance.current or {}).get("power_state") != "Running":
        faults.append("the security VM is not running")
    if not all(boot.suits(key, facts.boot_options[key]) for key in boot.KEYS):
        faults.append("Xen's next boot would lack altp2m=1 ept=no-ad")
    steps = [f"{host.name}: {fault}; run `install` again" for fault in faults]
    return steps + host.pending_reboot() + (appliance.autostart_step() if appliance.vms else [])
