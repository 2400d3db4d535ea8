"""Reads a Volatility 3 profile (ISF)."""

import json
import lzma
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.host import LabError


@dataclass(frozen=True)
class Field:
    offset: int
    size: int
    first_bit: int
    bits: int


def plain_json(path: Path) -> bytes:
    return lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()


class Profile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._isf = json.loads(plain_json(path))
        pdb = self._isf["metadata"]["windows"]["pdb"]
        self.guid: str = pdb["GUID"]
        self.age: int = pdb["age"]
        self.database: str = pdb["database"]
        self.symbols: dict[str, int] = {
            name: symbol["address"] for name, symbol in self._isf["symbols"].items()
        }

    def field(self, path: str) -> Field:
        """A type, or a member at any depth, such as `_MMPFN.u4.PrototypePte`."""
        name, *members = path.split(".")
        offset, kind = 0, dict[str, Any](kind="struct", name=name)
        try:
            for member in members:
                found = self._isf["user_types"][kind["name"]]["fields"][member]
                offset, kind = offset + found["offset"], found["type"]
            size = self._size(kind)
        except KeyError:
            raise LabError(f"{self.path} does not describe {path}") from None
        return Field(offset, size, kind.get("bit_position", 0), kind.get("bit_length", 8 * size))

    def _size(self, kind: dict[str, Any]) -> int:
        if kind["kind"] == "pointer":
            return 8
        if kind["kind"] == "bitfield":
            return self._size(kind["type"])
        if kind["kind"] == "array":
            return int(kind["count"]) * self._size(kind["subtype"])
        table = {"base": "base_types", "enum": "enums"}.get(kind["kind"], "user_types")
        return int(self._isf[table][kind["name"]]["size"])
