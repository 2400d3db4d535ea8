"""As much of ELF as laying out the kernel takes."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile

ALLOCATED, EXECUTABLE, WRITABLE = 2, 4, 1
PHYS32_ENTRY = 18


@dataclass(frozen=True)
class Section:
    address: int
    flags: int
    content: bytearray


def read(path: Path) -> tuple[dict[str, Section], dict[str, int | None]]:
    """The sections that take up memory, and the symbols. An undefined one is None."""
    sections: dict[str, Section] = {}
    symbols: dict[str, int | None] = {}
    with path.open("rb") as file:
        for section in ELFFile(file).iter_sections():
            if section["sh_flags"] & ALLOCATED and section["sh_size"]:
                content = bytearray(section.data())
                sections[section.name] = Section(section["sh_addr"], section["sh_flags"], content)
            elif section["sh_type"] == "SHT_SYMTAB":
                for symbol in section.iter_symbols():
                    if symbol.name:
                        defined = symbol["st_shndx"] != "SHN_UNDEF"
                        symbols[symbol.name] = symbol["st_value"] if defined else None
    return sections, symbols


def pvh_kernel(memory: Mapping[int, bytes], entry: int) -> bytes:
    """A file that has Xen fill physical memory so, and start in 32-bit mode at `entry`."""
    note = struct.pack("<III4sQ", 4, 8, PHYS32_ENTRY, b"Xen", entry)
    segments = [(4, 0, note), *((1, *item) for item in sorted(memory.items()))]
    file = struct.pack(
        "<16sHHIQQQIHHHHHH",
        *(b"\x7fELF\2\1\1", 2, 62, 1, entry, 64, 0, 0, 64, 56, len(segments), 64, 0, 0),
    )
    offset = len(file) + 56 * len(segments)
    for kind, address, content in segments:
        size = len(content)
        file += struct.pack("<IIQQQQQQ", kind, 7, offset, address, address, size, size, 4)
        offset += size
    return file + b"".join(content for _, _, content in segments)
