"""One host of the pool: what is on it, and the changes that the XAPI plugin makes there."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from . import boot
from .changes import Changes
from .errors import InstallError
from .release import Build
from .ssh import Ssh
from .xapi import Pool, Record, XapiError, named

DAEMON, LINK = "vesperd", "vesper-link"
OLDEST_XEN = (4, 17)
XEN_THAT_FIXES_ALTP2M_AT_CREATION = (4, 19)


@dataclass(frozen=True)
class Service:
    enabled: bool = False
    active: bool = False


ON, OFF = Service(True, True), Service()


@dataclass
class Facts:
    build: Build | None = None
    running_options: str = ""
    boot_options: dict[str, str] = field(default_factory=dict)
    original_options: dict[str, str] = field(default_factory=dict)
    # Only Vesper's own command can tell, so it is None until the package is there.
    flask_ready: bool | None = None
    appliance: str = ""
    services: dict[str, Service] = field(default_factory=lambda: {DAEMON: OFF, LINK: OFF})
    iso_folder: bool = False


class Host:
    def __init__(self, pool: Pool, record: Record) -> None:
        self.pool, self.record = pool, record
        self.ref: str = record["ref"]
        self.uuid: str = record["uuid"]
        self.name: str = record["name_label"]
        self.facts = Facts()

    def plugin(self, function: str, **arguments: str) -> Any:
        answer = self.pool.call("host.call_plugin", self.ref, "vesper", function, arguments)
        try:
            return json.loads(answer)
        except ValueError as error:
            raise InstallError("the plugin's answer is not JSON; reinstall the RPM") from error

    def survey(self) -> None:
        try:
            found = self.plugin("facts")
        except XapiError as error:
            if error.code != "XENAPI_MISSING_PLUGIN":
                raise
            self.facts = Facts()
            return
        if len(package := found["package"].split()) != 3:
            raise InstallError("rpm lists vesper more than once; remove all but one with `rpm -e`")
        self.facts = Facts(
            Build(*package),
            found["running_options"],
            found["boot_options"],
            found["original_options"],
            found["flask_ready"],
            found["appliance"],
            {name: Service(**state) for name, state in found["services"].items()},
            found["iso_folder"],
        )

    def survey_without_plugin(self, ssh: Ssh) -> None:
        self.facts.running_options = ssh.run(self.record, "xl info xen_commandline").strip()
        for key in boot.KEYS:
            words = ssh.run(self.record, f"/opt/xensource/libexec/xen-cmdline --get-xen {key}")
            self.facts.boot_options[key] = " ".join(words.split())

    @property
    def xen(self) -> tuple[int, ...]:
        numbers = re.findall(r"\d+", self.record["software_version"].get("xen", ""))
        return tuple(int(number) for number in numbers[:2])

    def faults(self) -> list[str]:
        """Why Vesper cannot work here at all."""
        found = []
        if self.record["cpu_info"].get("vendor") != "GenuineIntel":
            found.append("its CPU is not Intel's; choose other hosts with --host")
        if not any(kind.startswith("hvm-") for kind in self.record["capabilities"]):
            found.append("it cannot run HVM guests; turn VT-x on in its firmware")
        if self.xen < OLDEST_XEN:
            found.append("its Xen is older than 4.17; update it to XenServer 8.4 or XCP-ng 8.3")
        if self.xen >= XEN_THAT_FIXES_ALTP2M_AT_CREATION:
            found.append(
                "from Xen 4.19, altp2m cannot be turned on in a running guest, and xapi has no "
                "setting for it; choose other hosts with --host"
            )
        return found

    def pending_reboot(self) -> list[str]:
        if all(boot.suits(key, self.facts.running_options) for key in boot.KEYS):
            return []
        return [
            f"{self.name}: reboot it when it suits you. Its guests are unprotected until Xen runs "
            "with altp2m=1 ept=no-ad"
        ]

    def apply_service(self, name: str, state: Service) -> None:
        enabled, active = json.dumps(state.enabled), json.dumps(state.active)
        self.plugin("set_service", name=name, enabled=enabled, active=active)

    def set_service(self, changes: Changes, name: str, state: Service) -> None:
        before = self.facts.services[name]
        if before != state:
            changes.step(
                f"{self.name}: {'enable and start' if state == ON else 'stop and disable'} {name}",
                lambda: self.apply_service(name, state),
                lambda: self.apply_service(name, before),
            )
            self.facts.services[name] = state

    def set_boot_option(self, changes: Changes, key: str, words: str, original: str | None) -> None:
        before = self.facts.boot_options[key], self.facts.original_options.get(key)

        def apply(words: str, original: str | None) -> None:
            original = "-" if original is None else original
            self.plugin("set_boot_option", key=key, words=words, original=original)

        changes.step(
            f"{self.name}: {'set' if words else 'remove'} Xen's boot option {words or key}",
            lambda: apply(words, original),
            lambda: apply(*before),
        )


@contextmanager
def on(host: Host) -> Iterator[None]:
    """Says which host an error is about."""
    try:
        yield
    except InstallError as error:
        if str(error).startswith(f"{host.name}: "):
            raise
        raise InstallError(f"{host.name}: {error}") from error


def chosen_hosts(pool: Pool, names: Sequence[str]) -> list[Host]:
    records = sorted(pool.records("host").values(), key=lambda r: (r["name_label"], r["uuid"]))
    refs = {named(records, name, "host")["ref"] for name in names}
    return [Host(pool, record) for record in records if not names or record["ref"] in refs]
