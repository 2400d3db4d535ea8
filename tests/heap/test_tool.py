"""vesper-checkpoint, on chains that are written here from the description of version 1."""

import hashlib
import os
import random
import shutil
import struct

import pytest

from heap.helpers import rebuilt, tool
from lab.host import ROOT

REGION = (7, 0x10000, 8192, 4)
NAME = "000000010000-4.bin"


def crc32c(data):
    value = 0xFFFFFFFF
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value ^ 0xFFFFFFFF


def add(folder, number, extents=(), data=b"", regions=(REGION,), **overrides):
    """Each extent is (offset, length, region, zero)."""
    body = b"".join(struct.pack("<4Q", *region) for region in regions)
    body += b"".join(struct.pack("<QIHH", *extent) for extent in extents) + data
    before = folder / f"{number - 1:08}.vcp"
    fields = {
        "magic": b"VESPERCP",
        "version": 1,
        "flags": number == 1,
        "chain": b"sixteen bytes id",
        "sequence": number,
        "time": 1_800_000_000 * 10**9,
        "extents_count": len(extents),
        "data_bytes": len(data),
        "regions_count": len(regions),
        "previous": int.from_bytes(before.read_bytes()[76:80], "little") if number > 1 else 0,
        "checksum": crc32c(body),
    } | overrides
    header = struct.pack("<8sII16s4Q3I", *fields.values())
    (folder / f"{number:08}.vcp").write_bytes(header + struct.pack("<I", crc32c(header)) + body)


@pytest.fixture
def chain(tmp_path):
    add(tmp_path, 1, [(0, 10, 0, 0)], b"0123456789")
    add(tmp_path, 2, [(1, 2, 0, 1), (4, 3, 0, 0)], b"abc")
    add(tmp_path, 3, [(8191, 1, 0, 0)], b"z")
    return tmp_path


def assert_refused(chain, number, why):
    for words in (["verify", chain], ["rebuild", chain, chain / "out"]):
        result = tool(*words)
        assert result.returncode == 1
        assert f"{number:08}.vcp: " in result.stderr
        assert why in result.stderr
    assert not (chain / "out").exists()


def test_version_1_is_read(chain):
    assert crc32c(b"123456789") == 0xE3069283
    (chain / "unfinished.tmp").write_text("what a killed writer left")
    assert rebuilt(chain, 1) == {NAME: b"0123456789".ljust(8192, b"\0")}
    assert rebuilt(chain) == {NAME: b"0\0\0" + b"3abc789".ljust(8188, b"\0") + b"z"}
    assert tool("verify", chain).stdout == "sound; the newest that can be rebuilt is 3\n"
    assert [line.split() for line in tool("list", chain).stdout.splitlines()[1:3]] == [
        ["1", "2027-01-15T08:00:00Z", "whole", "10", "138"],
        ["2", "2027-01-15T08:00:00Z", "changes", "3", "147"],
    ]


def test_a_new_region_at_an_old_address_starts_as_zeros(chain):
    add(chain, 4, regions=[(8, *REGION[1:])])
    assert rebuilt(chain) == {NAME: bytes(8192)}


@pytest.mark.parametrize("number", [1, 2])
def test_a_missing_link_is_named(chain, number):
    (chain / f"{number:08}.vcp").unlink()
    assert_refused(chain, number, "it is missing")


def test_any_changed_or_lost_byte_is_noticed_and_spares_earlier_links(chain):
    path = chain / "00000002.vcp"
    good = path.read_bytes()
    for at in range(len(good)):
        for bad in (good[:at] + bytes([good[at] ^ 0x10]) + good[at + 1 :], good[:at]):
            path.write_bytes(bad)
            result = tool("verify", chain)
            assert result.returncode == 1
            assert "00000002.vcp: " in result.stderr
            assert result.stdout == "damaged; the newest that can be rebuilt is 1\n"
    assert rebuilt(chain, 1)[NAME].startswith(b"0123456789")


@pytest.mark.parametrize(
    ("why", "link"),
    [
        ("not version 1", {"version": 2}),
        ("two chains", {"chain": b"another"}),
        ("not written after", {"previous": 1}),
        ("another number", {"sequence": 2}),
        ("does not match", {"checksum": 0}),
        ("header is impossible", {"flags": 2}),
        ("header is impossible", {"extents_count": 1 << 60}),
        ("header is impossible", {"regions_count": 1025}),
        ("regions are impossible", {"regions": [(7, 4096, 1 << 62, 4)]}),
        ("regions are impossible", {"regions": [(7, 4096, 4096, 0)]}),
        ("regions are impossible", {"regions": [REGION, (8, 0x12000, 4096, 1)]}),
        ("regions are impossible", {"regions": [REGION, (7, 0x20000, 4096, 1)]}),
        ("outside its region", {"extents": [(8191, 2, 0, 1)]}),
        ("outside its region", {"extents": [(2**64 - 1, 2, 0, 1)]}),
        ("outside its region", {"extents": [(0, 1, 1, 1)]}),
        ("out of order", {"extents": [(0, 2, 0, 1), (1, 1, 0, 1)]}),
        ("do not add up", {"extents": [(0, 2, 0, 0)], "data": b"x"}),
        ("do not add up", {"data": b"x"}),
    ],
)
def test_a_hostile_link_with_true_checksums_is_refused(chain, why, link):
    add(chain, 4, **link)
    assert_refused(chain, 4, why)


def test_random_extents_and_regions_are_refused_or_stay_in_bounds(chain):
    pick = random.Random(1).choice
    edges = [0, 0, 1, 4096, 8191, 8192, 2**31, 2**32 - 1]
    statuses = set()
    for attempt in range(100):
        extents = [(pick(edges), pick(edges), pick([0, 0, 1]), 1) for _ in range(pick([1, 2]))]
        size = pick([4096, 8192, 8192])
        add(chain, 4, extents, regions=[(pick([7, 8]), 0x10000, size, 4)])
        out = chain / f"out{attempt}"
        status = tool("rebuild", chain, out).returncode
        statuses.add(status)
        assert not out.exists() if status else (out / NAME).stat().st_size == size
    assert statuses == {0, 1}


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("elsewhere")])
def test_a_link_must_be_a_file(chain, make):
    make(chain / "00000004.vcp")
    assert_refused(chain, 4, "not a regular file")


def test_it_overwrites_nothing_and_explains_mistakes(chain):
    (chain / "there").mkdir()
    for words, status, said in [
        (["rebuild", chain, chain / "there"], 1, "File exists"),
        (["rebuild", chain, chain / "out", "9"], 1, "00000009.vcp: it is missing"),
        (["rebuild", chain, chain / "out", "-1"], 2, "not a checkpoint's number"),
        (["list", chain / "there"], 1, "no checkpoints here"),
        (["list", chain / "nowhere"], 1, "No such file"),
        (["restore"], 2, "usage:"),
    ]:
        result = tool(*words)
        assert result.returncode == status
        assert said in result.stderr


def test_a_chain_that_release_0_3_wrote_is_rebuilt(tmp_path):
    """The digest is of the heap as its process copied it, at the second checkpoint."""
    chain = shutil.copytree(ROOT / "tests/stored/checkpoints-0.3.0", tmp_path / "chain")
    assert tool("verify", chain).returncode == 0
    assert {name: hashlib.sha256(data).hexdigest() for name, data in rebuilt(chain).items()} == {
        "7f5cd3b75000-4.bin": "79c3f229b775fbab03acc9d5ffccfadf132b0989317f346475c6ec516e4fa066"
    }
