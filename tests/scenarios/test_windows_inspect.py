"""`vesper inspect` on memory files: against two other readers, and against a hostile kernel."""

import json
import random
import re
import struct

import pytest

from lab import nt
from lab.nt import readers
from lab.nt.isf import Profile
from lab.nt.kit import FILES, standin
from scenarios.harness import long
from windows.cli import vesper
from windows.symbols import SUPPORTED

WAITING = f"{standin('free')} exploit private --wait 4000000000"


def inspect(memory, profile):
    return vesper("inspect", "--memory", memory, "--profile", profile, "--json")


def dump(host, profile, memory, seed):
    with nt.boot(host, profile, kva_shadow=bool(seed % 2), files=FILES, seed=seed) as guest:
        guest.start(WAITING)
        guest.start(f"{standin('jit')} ordinary hold")
        assert guest.run(f"{standin('free')} ordinary reload").text == "effect\n"
        guest.dump_memory(memory)
        return guest.image


if SUPPORTED:

    @pytest.mark.parametrize(
        "profile", [SUPPORTED[0], *map(long, SUPPORTED[1:])], ids=lambda path: path.name[:8]
    )
    def test_volatility_and_libvmi_agree_with_us(host, profile, tmp_path):
        memory = tmp_path / "memory.raw"
        dump(host, profile, memory, seed=SUPPORTED.index(profile))
        ours = json.loads(inspect(memory, profile).stdout)["processes"]
        volatility = readers.Volatility(memory, profile)

        names = [(p["pid"], p["executable"].split("\\")[-1].strip("[]")) for p in ours]
        assert [name for _, name in names] == ["System", "standin.exe", "standin.exe"]
        assert [(p.pid, p.name) for p in volatility.processes()] == names
        assert [(p.pid, p.name) for p in readers.libvmi_processes(memory, profile)] == names

        modules = {(p["pid"], int(m["base"], 16), m["path"]) for p in ours for m in p["modules"]}
        assert {(dll.pid, dll.base, dll.path) for dll in volatility.dlls()} == modules
        assert len(modules) == 7

        regions = {
            (p["pid"], int(r["start"], 16), int(r["end"], 16), r["kind"] == "private")
            for p in ours
            for r in p["executable_regions"]
        }
        vads = [vad for vad in volatility.vads() if "EXECUTE" in vad.protection]
        assert {(vad.pid, vad.start, vad.end, vad.private) for vad in vads} == regions
        assert any(vad.private for vad in vads)
        memory.unlink()


def test_cyclic_and_wild_structures_are_errors_and_not_crashes(host, tmp_path):
    profile, memory = nt.own_profile(), tmp_path / "memory.raw"
    image = dump(host, profile, memory, seed=1)
    whole = memory.read_bytes()
    assert len(json.loads(inspect(memory, profile).stdout)["processes"]) == 3

    def word(at):
        return struct.unpack_from("<Q", whole, at)[0]

    def with_words(changes):
        with memory.open("r+b", buffering=0) as file:
            for at, value in changes.items():
                file.seek(at)
                file.write(struct.pack("<Q", value))
            done = inspect(memory, profile)
            for at in changes:
                file.seek(at)
                file.write(whole[at : at + 8])
        return done

    head = image.physical("PsActiveProcessHead")
    loop = image.symbols["PsActiveProcessHead"] + 8
    assert "does not end" in with_words({head: loop, head + 8: loop}).stderr
    assert "not mapped" in with_words({head: 0xFFFFDEAD00000000}).stderr

    sides = [
        Profile(profile).field(f"_RTL_BALANCED_NODE.{name}").offset for name in ("Left", "Right")
    ]
    vads = [tag.start() + 12 for tag in re.finditer(rb"Vad[S ]", whole) if tag.start() % 16 == 4]
    links = [vad + side for vad in vads for side in sides]
    child = next(word(link) for link in links if word(link) >> 48 == 0xFFFF)
    report = json.loads(with_words(dict.fromkeys(links, child)).stdout)
    assert [p.get("error") for p in report["processes"]][1:] == [
        "a process's VADs are not a tree"
    ] * 2

    # Every pointer from the pool into the pool is fair game.
    pages = {vad & ~4095 for vad in vads}
    near = sorted({page + step * 4096 for page in pages for step in range(-3, 4)})
    pointers = [
        at for page in near for at in range(page, page + 4096, 8) if word(at) >> 39 == child >> 39
    ]
    dice = random.Random(5)
    outcomes = set()
    for _ in range(150):
        values = [word(dice.choice(pointers)), dice.getrandbits(64), 0]
        done = with_words({dice.choice(pointers): dice.choice(values) for _ in range(20)})
        assert done.returncode in (0, 1), done.stderr
        outcomes.add(done.stdout + done.stderr)
    assert len(outcomes) > 10

    memory.write_bytes(bytes(1 << 20))
    assert "no Windows kernel is in it" in inspect(memory, profile).stderr
