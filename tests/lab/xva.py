"""Reads an XVA back with dissect.archive, a reader that shares nothing with our writer."""

import hashlib
import tarfile
import xmlrpc.client
from pathlib import Path
from typing import Any, BinaryIO

from dissect.archive.xva import XVA  # type: ignore[import-untyped]


def description(xva: Path) -> Any:
    """ova.xml, decoded. Integers come out as strings, since xapi's encoding does not mark them."""
    with tarfile.open(xva) as tar:
        value = _content(tar, "ova.xml").decode()
    return xmlrpc.client.loads(f"<params><param>{value}</param></params>")[0][0]


def records(xva: Path, kind: str) -> list[Any]:
    return [each["snapshot"] for each in description(xva)["objects"] if each["class"] == kind]


def extracted_disks(xva: Path) -> list[BinaryIO]:
    """The disks as seekable streams, in device order. A wrong checksum raises ValueError."""
    archive = XVA(xva.open("rb"))
    # In dissect.archive 1.8, verify=True raises even when the checksum is right.
    for name in archive.tar.getnames():
        if name != "ova.xml" and not name.endswith(".checksum"):
            digest = hashlib.sha1(_content(archive.tar, name)).hexdigest()
            if _content(archive.tar, f"{name}.checksum") != digest.encode():
                raise ValueError(f"{xva}: {name} does not match its checksum")
    device = {vbd["VDI"]: int(vbd["userdevice"]) for vbd in records(xva, "VBD")}
    disks = sorted(archive.disks(), key=device.__getitem__)
    # It also takes in a chunk only on meeting the next, and so would read each disk's last as
    # zeros. An empty entry in its list of members, not in the file, gives it a next one.
    archive.tar.getmembers().extend(tarfile.TarInfo(f"{disk}/99999999") for disk in disks)
    return [archive.open(disk) for disk in disks]


def _content(tar: tarfile.TarFile, name: str) -> bytes:
    file = tar.extractfile(name)
    assert file, f"{name} is not a file"
    return file.read()
