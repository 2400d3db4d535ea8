"""The XVA holds the disks it was given, laid out as xapi's importer demands."""

import random
import re
import tarfile
from pathlib import Path

import pytest

from dist import xva
from dist.common import BuildError
from lab.xva import description, extracted_disks, records

MIB = 1 << 20
TIME = 1_700_000_000
VERSION = "1.2.3-<a&b>"

# A disk's size in MiB, the offsets of its 4 KiB of noise, and the chunks that must be sent.
LAYOUTS = {
    "holes at start, middle and end": (9, [2 * MIB + 5, 6 * MIB - 100], [0, 2, 5, 6, 8]),
    "data at both ends": (5, [0, 5 * MIB - 4096], [0, 4]),
    "no holes": (3, [0, MIB, 2 * MIB], [0, 1, 2]),
    "only a hole": (4, [], [0, 3]),
    "one chunk": (1, [512], [0]),
}

# The fields with no default in xapi's data model, 24.14 to 26: import fails without any one.
DEVICE = """status_code status_detail runtime_properties qos_algorithm_type qos_algorithm_params
    qos_supported_algorithms"""
REQUIRED = {
    "VM": """user_version is_a_template resident_on affinity memory_static_max memory_dynamic_max
        memory_dynamic_min memory_static_min VCPUs_params VCPUs_max VCPUs_at_startup PV_bootloader
        PV_kernel PV_ramdisk PV_args PV_bootloader_args PV_legacy_args HVM_boot_policy
        HVM_boot_params platform PCI_bus domid domarch is_control_domain metrics guest_metrics
        recommendations actions_after_shutdown actions_after_reboot actions_after_crash""",
    "SR": "virtual_allocation physical_utilisation physical_size type content_type shared",
    "VDI": """SR virtual_size physical_utilisation type sharable read_only storage_lock managed
        missing parent""",
    "VBD": f"VM VDI userdevice bootable mode type storage_lock empty {DEVICE}",
    "VIF": f"device network VM MAC MTU {DEVICE}",
    "network": "",
}


def image(path: Path, mib: int, offsets: list[int]) -> Path:
    noise = random.Random(path.name)
    with path.open("wb") as file:
        file.truncate(mib * MIB)
        for offset in offsets:
            file.seek(offset)
            file.write(noise.randbytes(4096))
    return path


def pack(system: Path, data: Path, name: str = "out.xva") -> Path:
    path = system.with_name(name)
    xva.write(path, system, data, VERSION, TIME)
    return path


@pytest.fixture
def packed(tmp_path: Path) -> Path:
    return pack(image(tmp_path / "system", 4, [MIB]), image(tmp_path / "data", 6, [3 * MIB]))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_another_reader_extracts_both_disks(tmp_path: Path, layout: str) -> None:
    mib, offsets, _ = LAYOUTS[layout]
    images = image(tmp_path / "system", mib, offsets), image(tmp_path / "data", mib + 2, offsets)
    for disk, original in zip(extracted_disks(pack(*images)), images, strict=True):
        same = disk.read() == original.read_bytes()  # Spares pytest a diff of megabytes.
        assert same, original.name


@pytest.mark.parametrize("layout", LAYOUTS)
def test_entries_come_as_import_reads_them(tmp_path: Path, layout: str) -> None:
    mib, offsets, chunks = LAYOUTS[layout]
    path = pack(image(tmp_path / "system", mib, offsets), image(tmp_path / "data", mib, offsets))
    disks = sorted(vbd["VDI"] for vbd in records(path, "VBD"))
    names = [f"{d}/{n:08}{end}" for d in disks for n in chunks for end in ("", ".checksum")]
    with tarfile.open(path, "r:") as tar:
        assert tar.getnames() == ["ova.xml", *names]
        assert {entry.offset_data - entry.offset for entry in tar} == {512}


def test_a_damaged_chunk_is_noticed(packed: Path) -> None:
    with tarfile.open(packed) as tar:
        chunk = tar.getmembers()[-2]
    with packed.open("r+b") as file:
        file.seek(chunk.offset_data)
        file.write(b"x")
    with pytest.raises(ValueError, match=chunk.name):
        extracted_disks(packed)


def test_the_bytes_depend_on_neither_holes_nor_the_clock(tmp_path: Path, packed: Path) -> None:
    for name in ("system", "data"):
        (tmp_path / f"full-{name}").write_bytes((tmp_path / name).read_bytes())
    again = pack(tmp_path / "full-system", tmp_path / "full-data", "again.xva")
    same = again.read_bytes() == packed.read_bytes()
    assert same
    with tarfile.open(again) as tar:
        assert {entry.mtime for entry in tar} == {TIME}
    assert description(again)["version"]["date"] == "2023-11-14"


def test_holes_are_not_read(tmp_path: Path) -> None:
    def bytes_read() -> int:
        return int(re.findall(r"rchar: (\d+)", Path("/proc/self/io").read_text())[0])

    disk = image(tmp_path / "disk", 4096, [2000 * MIB])
    before = bytes_read()
    pack(disk, disk)
    assert bytes_read() - before < 16 * MIB


@pytest.mark.parametrize("size", [0, MIB + 512])
def test_a_disk_of_no_whole_size_is_refused(tmp_path: Path, size: int) -> None:
    (tmp_path / "data").write_bytes(bytes(size))
    with pytest.raises(BuildError, match=f"data has {size} bytes"):
        pack(image(tmp_path / "system", 1, []), tmp_path / "data")
    assert not (tmp_path / "out.xva").exists()


@pytest.mark.parametrize("kind", REQUIRED)
def test_records_have_what_xapi_requires(packed: Path, kind: str) -> None:
    found = records(packed, kind)
    assert found
    for record in found:
        assert {"uuid", "other_config", *REQUIRED[kind].split()} <= record.keys()


def test_the_vm_boots_a_read_only_system_disk(packed: Path) -> None:
    objects = {each["id"]: each["snapshot"] for each in description(packed)["objects"]}
    (vm,), (vif,), vbds = (records(packed, kind) for kind in ("VM", "VIF", "VBD"))
    assert (vm["domain_type"], vm["PV_bootloader"]) == ("pv", "pygrub")
    assert vm["other_config"]["vesper-version"] == VERSION
    assert all(objects[device["VM"]] == vm for device in (vif, *vbds))
    assert objects[vif["network"]]["bridge"] == "xenbr0"
    assert {
        vbd["userdevice"]: (vbd["mode"], vbd["bootable"], int(objects[vbd["VDI"]]["virtual_size"]))
        for vbd in vbds
    } == {"0": ("RO", True, 4 * MIB), "1": ("RW", False, 6 * MIB)}
