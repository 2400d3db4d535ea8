"""The agent's ISO in the pool's storage, and in guests' CD drives."""

from collections.abc import Sequence
from functools import partial

from . import upload
from .changes import Changes
from .errors import InstallError
from .host import Host
from .release import File
from .xapi import Pool, Record

FOLDER = "/var/lib/vesper/iso"
# The first is there from the disc's creation; the second only once all of it has arrived.
DISC_MARK, COMPLETE_MARK = "vesper_agent", "vesper_complete"


class Discs:
    def __init__(self, pool: Pool, changes: Changes) -> None:
        self._pool, self._changes = pool, changes
        self._libraries: dict[str, Record] = {}
        self._discs: dict[tuple[str, str], Record] = {}

    def ours(self) -> dict[str, Record]:
        disks = self._pool.records("VDI")
        return {ref: disk for ref, disk in disks.items() if DISC_MARK in disk["other_config"]}

    def provide(self, host: Host, iso: File, library: Record | None) -> Record:
        """The disc, in `library` or else the host's own. Its "ref" is missing in a dry run."""
        key = (library["ref"] if library else host.ref, iso.sha256)
        if key not in self._discs:
            self._discs[key] = self._disc(host, iso, library or self._library(host))
        return self._discs[key]

    def eject(self, guest: str, drive: Record) -> None:
        disc = self._pool.record("VDI", drive["VDI"])
        label = "the agent's disc" if DISC_MARK in disc["other_config"] else disc["name_label"]
        self._changes.step(
            f"{guest}: eject {label}",
            lambda: self._pool.call("VBD.eject", drive["ref"]),
            lambda: self._load(drive["ref"], disc["ref"]),
        )

    def insert(self, guest: str, drive: Record, disc: Record) -> None:
        def undo() -> None:
            if self._pool.record("VBD", drive["ref"])["VDI"] == disc["ref"]:
                self._pool.call("VBD.eject", drive["ref"])

        self._changes.step(
            f"{guest}: insert the agent's disc",
            lambda: self._pool.call("VBD.insert", drive["ref"], disc["ref"]),
            undo,
        )

    def remove(self, hosts: Sequence[Host], whole_pool: bool) -> None:
        pool, changes = self._pool, self._changes
        local = {pbd["SR"] for host in hosts for pbd in self._pbds(host)}
        for ref, disc in self.ours().items():
            if whole_pool or disc["SR"] in local:
                # Snapshots too: xapi destroys any drive that still holds a destroyed disc.
                for drive in (pool.record("VBD", vbd) for vbd in disc["VBDs"]):
                    self.eject(pool.record("VM", drive["VM"])["name_label"], drive)
                changes.delete_at_end(
                    f"delete the agent's disc {disc['uuid']}",
                    partial(pool.call, "VDI.destroy", ref),
                )
        for host in hosts:
            if host.facts.iso_folder or self._pbds(host):
                changes.delete_at_end(
                    f"{host.name}: remove the ISO library in {FOLDER}", partial(self._forget, host)
                )

    def _load(self, drive: str, disc: str) -> None:
        if self._pool.record("VBD", drive)["empty"]:
            self._pool.call("VBD.insert", drive, disc)

    def _pbds(self, host: Host) -> list[Record]:
        return [
            pbd
            for pbd in self._pool.records("PBD").values()
            if pbd["host"] == host.ref and pbd["device_config"].get("location") == FOLDER
        ]

    def _forget(self, host: Host) -> None:
        for pbd in self._pbds(host):
            if pbd["currently_attached"]:
                self._pool.call("PBD.unplug", pbd["ref"])
            self._pool.call("SR.forget", pbd["SR"])
        if host.facts.build:
            host.plugin("set_iso_folder", present="false")

    def _library(self, host: Host) -> Record:
        if host.ref in self._libraries:
            return self._libraries[host.ref]
        library = self._libraries[host.ref] = {}
        if pbds := self._pbds(host):
            if not pbds[0]["currently_attached"]:
                raise InstallError(
                    f"{host.name}: its ISO library is unplugged; run `xe pbd-plug "
                    f"uuid={pbds[0]['uuid']}`"
                )
            library["ref"] = pbds[0]["SR"]
            return library

        def create() -> None:
            host.plugin("set_iso_folder", present="true")
            # legacy_mode is the ISO driver's name for a folder in dom0.
            config = {"location": FOLDER, "legacy_mode": "true"}
            labels = f"Vesper agent ({host.name})", "Made by vesper-install"
            library["ref"] = self._pool.call(
                "SR.create", host.ref, config, "0", *labels, "iso", "iso", False, {}
            )

        self._changes.step(
            f"{host.name}: make an ISO library in {FOLDER}", create, lambda: self._forget(host)
        )
        return library

    def _disc(self, host: Host, iso: File, library: Record) -> Record:
        pool = self._pool

        def copies() -> list[Record]:
            marked = pool.marked("VDI", DISC_MARK, iso.sha256)
            return [disc for disc in marked if disc["SR"] == library.get("ref")]

        before = copies()
        for found in before:
            if COMPLETE_MARK in found["other_config"]:
                return found
        disc: Record = {}

        def do() -> None:
            fields = {
                "name_label": iso.path.name,
                "name_description": "Vesper's agent for Windows",
                "SR": library["ref"],
                "virtual_size": str(iso.path.stat().st_size),
                "type": "user",
                "sharable": False,
                "read_only": False,
                "other_config": {DISC_MARK: iso.sha256},
            }
            disc["ref"] = pool.call("VDI.create", fields)
            with upload.task(pool, "Upload Vesper's agent") as task:
                query = {"vdi": disc["ref"], "format": "raw"}
                upload.put(pool, task, "/import_raw_vdi", query, iso.path, self._changes.checkpoint)
            pool.call("VDI.add_to_other_config", disc["ref"], COMPLETE_MARK, "true")

        def undo() -> None:
            for ref in {c["ref"] for c in copies()} - {c["ref"] for c in before}:
                pool.call("VDI.destroy", ref)

        self._changes.step(f"{host.name}: upload {iso.path.name}", do, undo)
        return disc
