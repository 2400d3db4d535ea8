"""The appliance as an XVA, the archive that `xe vm-import` takes on XenServer and XCP-ng.

It is a tar: ova.xml, which describes the VM, then each disk in checksummed chunks. The rules
noted here are those of xapi's importer, whose source files the comments name.
"""

import errno
import hashlib
import io
import os
import tarfile
import uuid
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeAlias
from xml.sax.saxutils import escape

from dist.common import BuildError

Value: TypeAlias = "bool | int | str | list[Value] | Record"
Record: TypeAlias = Mapping[str, Value]

NAME = "vesper-appliance"
MEMORY = 1 << 30
VCPUS = 2
CHUNK = 1 << 20

# References within the archive; import replaces them. A disk's reference also names its folder,
# and the disks must come in the order of those names, compared as text (stream_vdi.ml).
VM, SR, NETWORK, VIF, SYSTEM_VBD, DATA_VBD, SYSTEM_VDI, DATA_VDI = (f"Ref:{n}" for n in range(1, 9))
NULL = "OpaqueRef:NULL"

# Required of VBDs and VIFs alike.
DEVICE: Record = {
    "status_code": 0,
    "status_detail": "",
    "runtime_properties": {},
    "qos_algorithm_type": "",
    "qos_algorithm_params": {},
    "qos_supported_algorithms": [],
}


def write(path: Path, system: Path, data: Path, version: str, time: int) -> None:
    """Pack two raw disk images. The bytes depend only on their contents, `version` and `time`."""
    description = _description(_size(system), _size(data), version, time)
    # xapi takes the entry after a chunk for its checksum, and so on: no folders, and only the
    # plain headers that every version of its tar library reads.
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:

        def add(name: str, content: bytes) -> None:
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(content), time
            tar.addfile(entry, io.BytesIO(content))

        add("ova.xml", _xml(description).encode())
        for vdi, image in ((SYSTEM_VDI, system), (DATA_VDI, data)):
            for number, chunk in _chunks(image):
                # Names must rise both as text and as numbers, hence the fixed width.
                name = f"{vdi}/{number:08}"
                add(name, chunk)
                # Compared as a string: lower case, and no newline.
                add(f"{name}.checksum", hashlib.sha1(chunk).hexdigest().encode())


def _size(image: Path) -> int:
    size = image.stat().st_size
    if not size or size % CHUNK:
        raise BuildError(f"{image} has {size} bytes; make it a whole number of MiB, at least one")
    return size


def _chunks(image: Path) -> Iterator[tuple[int, bytes]]:
    """The numbered chunks that must be sent. xapi fills a gap in the numbers with zeros.

    The first always goes, since its length sets the unit of a gap. So does the last, since xapi
    reads on until it reaches the disk's size. Written zeros are left out just as holes are, so
    that the archive does not depend on how the file system stored the image.
    """
    last = _size(image) // CHUNK - 1
    zeros = bytes(CHUNK)
    with image.open("rb", buffering=0) as file:
        number = 0
        while number < last:
            chunk = os.pread(file.fileno(), CHUNK, number * CHUNK)
            if number == 0 or chunk != zeros:
                yield number, chunk
            try:
                number = file.seek((number + 1) * CHUNK, os.SEEK_DATA) // CHUNK
            except OSError as error:
                if error.errno != errno.ENXIO:  # Only a hole remains.
                    raise
                break
        yield last, os.pread(file.fileno(), CHUNK, last * CHUNK)


def _xml(value: Value) -> str:
    """XML-RPC as xapi writes it: strings and its 64-bit integers are bare, booleans never."""
    if isinstance(value, bool):
        body = f"<boolean>{value:d}</boolean>"
    elif isinstance(value, int | str):
        body = escape(str(value))
    elif isinstance(value, list):
        body = f"<array><data>{''.join(map(_xml, value))}</data></array>"
    else:
        members = (f"<member><name>{escape(k)}</name>{_xml(v)}</member>" for k, v in value.items())
        body = f"<struct>{''.join(members)}</struct>"
    return f"<value>{body}</value>"


def _description(system_size: int, data_size: int, version: str, time: int) -> Record:
    # Import goes class by class, whatever the order here. A record needs every field that has
    # no default in the data model, even one that import ignores; sets of references default to
    # empty, so only the links from device to VM and disk appear (gen_api.ml).
    objects = [
        ("VM", VM, _vm(version)),
        ("SR", SR, _sr()),
        ("network", NETWORK, _network()),
        ("VIF", VIF, _vif()),
        ("VBD", SYSTEM_VBD, _vbd(SYSTEM_VDI, device=0, mode="RO", bootable=True)),
        ("VBD", DATA_VBD, _vbd(DATA_VDI, device=1, mode="RW", bootable=False)),
        ("VDI", SYSTEM_VDI, _vdi("system", "system", system_size)),
        ("VDI", DATA_VDI, _vdi("data", "user", data_size)),
    ]

    def identity(ref: str) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{NAME}/{version}/{ref}"))

    return {
        "version": {
            "hostname": NAME,
            "date": datetime.fromtimestamp(time, UTC).date().isoformat(),
            "product_version": version,
            "product_brand": "Vesper",
            "build_number": version,
            # A host refuses only an archive from a newer xapi than its own (importexport.ml).
            "xapi_major": 1,
            "xapi_minor": 249,
            # Below 2, import expects a table of checksums after the disks.
            "export_vsn": 2,
        },
        "objects": [
            {"class": kind, "id": ref, "snapshot": {"uuid": identity(ref), **record}}
            for kind, ref, record in objects
        ],
    }


def _vm(version: str) -> Record:
    pinned = "The Vesper appliance must keep running on its own host"
    return {
        "name_label": NAME,
        "name_description": f"Vesper {version}",
        "other_config": {"vesper-version": version},
        "user_version": 1,
        "power_state": "Halted",
        "is_a_template": False,
        "is_control_domain": False,
        "domain_type": "pv",
        "PV_bootloader": "pygrub",
        "PV_bootloader_args": "",
        "PV_kernel": "",
        "PV_ramdisk": "",
        "PV_args": "",
        "PV_legacy_args": "",
        "HVM_boot_policy": "",
        "HVM_boot_params": {},
        "has_vendor_device": False,
        "VCPUs_max": VCPUS,
        "VCPUs_at_startup": VCPUS,
        "VCPUs_params": {},
        "memory_static_min": MEMORY,
        "memory_dynamic_min": MEMORY,
        "memory_target": MEMORY,
        "memory_dynamic_max": MEMORY,
        "memory_static_max": MEMORY,
        # Without this field, import assumes a VM from before ballooning and resets its memory.
        "parent": NULL,
        "actions_after_shutdown": "destroy",
        "actions_after_reboot": "restart",
        "actions_after_crash": "restart",
        # VM.create discards blocked_operations (xapi_vm.ml), so they take effect only if set
        # again after import. The platform flag survives, and refuses the same unless forced.
        "blocked_operations": dict.fromkeys(("pool_migrate", "migrate_send", "suspend"), pinned),
        "platform": {"nomigrate": "true"},
        "PCI_bus": "",
        "recommendations": "",
        "domid": -1,
        "domarch": "",
        "resident_on": NULL,
        "affinity": NULL,
        "metrics": NULL,
        "guest_metrics": NULL,
    }


def _sr() -> Record:
    """Stands for whichever SR the user picks. Import only checks that it holds no ISOs."""
    return {
        "name_label": "",
        "name_description": "",
        "type": "ext",
        "content_type": "user",
        "shared": False,
        "virtual_allocation": 0,
        "physical_utilisation": 0,
        "physical_size": 0,
        "other_config": {},
    }


def _network() -> Record:
    """The first NIC's network. Import tries the name, then the bridge, then creates one."""
    return {
        "name_label": "Pool-wide network associated with eth0",
        "name_description": "",
        "bridge": "xenbr0",
        "other_config": {},
    }


def _vif() -> Record:
    return {
        **DEVICE,
        "VM": VM,
        "network": NETWORK,
        "device": "0",
        # Import derives one from a fresh random seed. With preserve=true it keeps the record's,
        # so none is given.
        "MAC": "",
        "MTU": 1500,
        "other_config": {},
    }


def _vbd(vdi: str, *, device: int, mode: str, bootable: bool) -> Record:
    return {
        **DEVICE,
        "VM": VM,
        "VDI": vdi,
        "userdevice": str(device),
        "type": "Disk",
        "mode": mode,
        "bootable": bootable,
        "unpluggable": False,
        "empty": False,
        "storage_lock": False,
        # `xe vm-uninstall` deletes only the disks that are marked as the VM's own.
        "other_config": {"owner": "true"},
    }


def _vdi(role: str, kind: str, size: int) -> Record:
    return {
        "name_label": f"{NAME} {role}",
        "name_description": "",
        "SR": SR,
        "type": kind,
        "virtual_size": size,
        "physical_utilisation": 0,
        # Import has to write even the system disk. Its VBD is what keeps the guest from doing so.
        "read_only": False,
        "sharable": False,
        "managed": True,
        "missing": False,
        "storage_lock": False,
        "parent": NULL,
        "other_config": {},
    }
