"""A profile of our own: Windows' names, from own_profile.txt, at offsets that no build has."""

import hashlib
import json
import random
import re
from pathlib import Path
from typing import Any

from lab.host import cached

SOURCE = Path(__file__).with_name("own_profile.txt")
INTEGERS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned long", 8: "unsigned long long"}
MEMBER = re.compile(r"(!?)(\w+)(?:@(\w+))?:(.+)")
GROUP_SPACING, SYMBOL_SPACING = 0x53000, 0x340

Json = dict[str, Any]


def _type(text: str, types: Json) -> tuple[Json, int]:
    """The ISF's description, and the size."""
    if array := re.fullmatch(r"(.+)\[(\d+)\]", text):
        element, size = _type(array[1], types)
        return {"kind": "array", "count": int(array[2]), "subtype": element}, int(array[2]) * size
    if text == "*":
        return {"kind": "pointer", "subtype": {"kind": "base", "name": "void"}}, 8
    if text.startswith("*_"):
        return {"kind": "pointer", "subtype": {"kind": "struct", "name": text[1:]}}, 8
    if text.startswith("*"):
        return {"kind": "pointer", "subtype": _type(text[1:], types)[0]}, 8
    if text.startswith("_"):
        return {"kind": types[text]["kind"], "name": text}, types[text]["size"]
    size, *bits = map(int, text.split("/"))
    base = {"kind": "base", "name": INTEGERS[size]}
    if not bits:
        return base, size
    return {"kind": "bitfield", "bit_position": bits[0], "bit_length": bits[1], "type": base}, size


def _lay_out(style: str, members: list[str], types: Json, chance: random.Random) -> Json:
    if style == "struct":
        members = sorted(members, key=lambda member: (member[0] != "!", chance.random()))
    fields, end, alignment = {}, 0, 1
    for member in members:
        first, name, place, text = MEMBER.findall(member)[0]
        kind, size = _type(text, types)
        unit = min(size & -size, 8)
        padding = 8 * chance.randrange(1, 4) if style == "struct" and not first else 0
        offset = int(place, 16) if place else -(-(end + padding) // unit) * unit
        offset = 0 if style == "union" else offset
        fields[name] = {"offset": offset, "type": kind}
        end, alignment = max(end, offset + size), max(alignment, unit)
    size = -(-end // alignment) * alignment
    return {"kind": "union" if style == "union" else "struct", "size": size, "fields": fields}


def _generate() -> Json:
    chance = random.Random(0)
    types: Json = {}
    symbols: Json = {}
    groups = 0
    for entry in re.findall(r"^\w.*(?:\n .*)*", SOURCE.read_text(), re.MULTILINE):
        style, name, *words = entry.split()
        if style != "symbols":
            types[name] = _lay_out(style, words, types, chance)
            continue
        groups += 1
        for index, word in enumerate(chance.sample(words, len(words))):
            symbols[word] = {"address": groups * GROUP_SPACING + index * SYMBOL_SPACING}
    guid = hashlib.sha256(json.dumps([types, symbols]).encode()).hexdigest()[:32].upper()
    pdb = {"GUID": guid, "age": 1, "database": "ntkrnlmp.pdb", "machine_type": 34404}
    sizes = {name: size for size, name in INTEGERS.items()} | {"pointer": 8, "void": 0}
    return {
        "metadata": {
            "format": "6.1.0",
            "producer": {"name": "vesper-lab", "version": "1.0.0"},
            "windows": {"pdb": pdb},
        },
        "base_types": {
            name: {
                "kind": "int" if size else "void",
                "size": size,
                "signed": False,
                "endian": "little",
            }
            for name, size in sizes.items()
        },
        "user_types": types,
        "enums": {},
        "symbols": symbols,
    }


def own_profile() -> Path:
    def make(folder: Path) -> None:
        (folder / "ntkrnlmp.json").write_text(json.dumps(_generate(), indent=1))

    inputs = [Path(__file__), SOURCE]
    return cached("nt-profile", "making the NT guest's profile", inputs, make) / "ntkrnlmp.json"
