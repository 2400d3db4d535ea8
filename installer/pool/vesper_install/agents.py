"""`push-agent`: puts the agent's disc in guests, and listens for their hellos."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from .appliance import HOST_MARK, Appliance
from .changes import Changes
from .console import say
from .discs import DISC_MARK, Discs
from .errors import InstallError
from .host import Host, on
from .release import File, Release
from .xapi import Pool, Record, named

POLL_SECONDS = 3.0
SETUP = r"run `msiexec /i D:\vesper-agent.msi /qn` in it as an administrator (D: is its CD drive)"


@dataclass(frozen=True)
class Request:
    release: Release
    guests: Sequence[str]
    iso_sr: str | None
    eject: bool
    reinstall: bool
    wait: float


@dataclass(frozen=True)
class Guest:
    vm: Record
    host: Host

    @property
    def name(self) -> str:
        return str(self.vm["name_label"])


def push(hosts: Sequence[Host], request: Request, changes: Changes) -> list[str]:
    pool = hosts[0].pool
    guests, heard, steps = _survey(hosts, request)
    library = _library(pool, request.iso_sr, guests) if request.iso_sr else None
    isos = {
        guest.host.ref: request.release.agent(guest.host.facts.build.version)
        for guest in guests
        if guest.host.facts.build
    }
    loaded = []
    with changes:
        discs = Discs(pool, changes)
        for guest in guests:
            if obstacle := _load(discs, guest, isos[guest.host.ref], library, request.eject):
                steps.append(f"{guest.name}: {obstacle}")
            else:
                loaded.append(guest)
    # An earlier driver's hello says nothing about the new one.
    waiting = [guest for guest in loaded if _word(heard, guest) != "on"]
    steps += [f"{guest.name}: {SETUP}" for guest in loaded if guest not in waiting]
    if waiting and request.wait and not changes.dry_run:
        waiting = _wait(waiting, heard, request.wait)
    return steps + [f"{guest.name}: {_remaining(heard, guest)}" for guest in waiting]


def detach(hosts: Sequence[Host], names: Sequence[str], changes: Changes) -> list[str]:
    pool = hosts[0].pool
    with changes:
        discs = Discs(pool, changes)
        ours = discs.ours()
        here = {host.ref for host in hosts}
        for vm in _vms(pool, names):
            if names or vm["resident_on"] in here or vm["power_state"] == "Halted":
                for drive in _drives(pool, vm):
                    if drive["VDI"] in ours:
                        discs.eject(vm["name_label"], drive)
    return []


def _vms(pool: Pool, names: Sequence[str]) -> list[Record]:
    vms = [
        vm
        for vm in pool.records("VM").values()
        if not (vm["is_a_template"] or vm["is_a_snapshot"] or vm["is_control_domain"])
        and HOST_MARK not in vm["other_config"]
    ]
    refs = {named(vms, name, "guest")["ref"] for name in names}
    chosen = [vm for vm in vms if not names or vm["ref"] in refs]
    return sorted(chosen, key=lambda vm: (vm["name_label"], vm["uuid"]))


def _drives(pool: Pool, vm: Record) -> list[Record]:
    return [vbd for ref in vm["VBDs"] if (vbd := pool.record("VBD", ref))["type"] == "CD"]


def _listen(host: Host) -> dict[str, Record]:
    domid = ""
    if host.facts.appliance:
        vm = Appliance(host).current
        if vm is None or vm["power_state"] != "Running":
            raise InstallError("its security VM is not running; run `install` again")
        domid = vm["domid"]
    return dict(host.plugin("agents", domid=domid))


def _word(heard: dict[str, Record], guest: Guest) -> str | None:
    return heard.get(guest.vm["uuid"], {}).get("agent")


def _survey(
    hosts: Sequence[Host], request: Request
) -> tuple[list[Guest], dict[str, Record], list[str]]:
    """The guests that need the disc, what is known of all agents, and who had to be left out."""
    vms = _vms(hosts[0].pool, request.guests)
    guests, steps = [], []
    heard: dict[str, Record] = {}
    for host in hosts:
        here = [vm for vm in vms if vm["resident_on"] == host.ref]
        vms = [vm for vm in vms if vm not in here or vm["power_state"] != "Running"]
        here = [vm for vm in here if vm["power_state"] == "Running"]
        if not here:
            continue
        with on(host):
            host.survey()
            if host.facts.build is None:
                steps.append(f"{host.name}: Vesper is not on it; run `install`, then this again")
                continue
            heard |= _listen(host)
        for guest in (Guest(vm, host) for vm in here):
            word = _word(heard, guest)
            if word == "on" and not request.reinstall:
                say(f"{guest.name}: its agent is on")
            elif request.guests or word == "no_driver":
                guests.append(guest)
            else:
                say(f"{guest.name}: skipped, as it is not known to need a driver; --vm includes it")
    if request.guests:
        for vm in vms:
            fix = "leave out --host" if vm["power_state"] == "Running" else "start it"
            steps.append(f"{vm['name_label']}: not running on these hosts; {fix}, and repeat this")
    return guests, heard, steps


def _library(pool: Pool, name: str, guests: Sequence[Guest]) -> Record:
    srs = [sr for sr in pool.records("SR").values() if sr["content_type"] == "iso"]
    library = named(srs, name, "ISO library")
    pbds = [pbd for pbd in pool.records("PBD").values() if pbd["SR"] == library["ref"]]
    for guest in guests:
        if not any(pbd["host"] == guest.host.ref and pbd["currently_attached"] for pbd in pbds):
            raise InstallError(f"{guest.host.name} cannot see {name}; plug it, or omit --iso-sr")
    return library


def _load(
    discs: Discs, guest: Guest, iso: File, library: Record | None, may_eject: bool
) -> str | None:
    """Gets the disc into one of the guest's drives, or says what stands in the way."""
    pool, ours = guest.host.pool, discs.ours()
    drives = [drive for drive in _drives(pool, guest.vm) if drive["currently_attached"]]
    if not drives:
        return (
            "it has no CD drive, and cannot gain one while it runs; shut it down, run `xe "
            f"vbd-create vm-uuid={guest.vm['uuid']} device=3 type=CD mode=RO`, start it, and "
            "repeat this"
        )
    drive = max(drives, key=lambda drive: (drive["VDI"] in ours, drive["empty"]))
    if drive["VDI"] in ours:
        if ours[drive["VDI"]]["other_config"][DISC_MARK] == iso.sha256:
            return None
    elif not drive["empty"] and not may_eject:
        held = pool.record("VDI", drive["VDI"])["name_label"]
        return f"its CD drive holds {held}; take that out, or give --eject"
    disc = discs.provide(guest.host, iso, library)
    if not drive["empty"]:
        discs.eject(guest.name, drive)
    discs.insert(guest.name, drive, disc)
    return None


def _wait(guests: list[Guest], heard: dict[str, Record], seconds: float) -> list[Guest]:
    for guest in guests:
        say(f"{guest.name}: {_remaining(heard, guest)}")
    say(f"Waiting up to {seconds:g} s for each hello. Ctrl-C stops, and leaves the discs in.")
    deadline = time.monotonic() + seconds
    while guests and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(POLL_SECONDS, left))
        for host in {guest.host for guest in guests}:
            try:
                heard |= _listen(host)
            except InstallError as error:
                # The discs are in, and vesperd may only be restarting.
                say(f"{host.name}: {error}")
        for guest in guests:
            if _word(heard, guest) == "on":
                say(f"{guest.name}: its agent said hello; `push-agent --detach` takes the disc out")
        guests = [guest for guest in guests if _word(heard, guest) != "on"]
    return guests


def _remaining(heard: dict[str, Record], guest: Guest) -> str:
    word = _word(heard, guest)
    if word == "no_driver":
        return SETUP
    if word == "unavailable":
        return f"{SETUP}. Its agent is also unavailable; vesperd's log says why"
    reason = heard.get(guest.vm["uuid"], {}).get("reason") or "see `vesper status`"
    return f"{SETUP}. Vesper is also not listening for its hello: {reason}"
