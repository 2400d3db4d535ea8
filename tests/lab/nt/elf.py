"""As much of ELF as laying out the kernel takes."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

ALLOCATED, EXECUTABLE, WRITABLE = 2, 4, 1
SYMBOL_TABLE, NO_BITS = 2, 8
PHYS32_ENTRY = 18


@dataclass(frozen=True)
class Section:
    address: int
    flags: int
    content: bytearray


def read(path: Path) -> tuple[dict[str, Section], dict[str, int | None]]:
    """The sections that take up memory, and the symbols. An undefined one is None."""
    data = path.read_bytes()
    table, count, names = struct.unpack_from("<Q12xHH", data, 40)
    headers = [struct.unpack_from("<IIQQQQI", data, table + 64 * i) for i in range(count)]

    def text(strings: int, offset: int) -> str:
        start = headers[strings][4] + offset
        return data[start : data.index(0, start)].decode()

    sections: dict[str, Section] = {}
    symbols: dict[str, int | None] = {}
    for name, kind, flags, address, offset, size, link in headers:
        content = bytearray(size if kind == NO_BITS else data[offset : offset + size])
        if flags & ALLOCATED and size:
            sections[text(names, name)] = Section(address, flags, content)
        elif kind == SYMBOL_TABLE:
            for symbol, section, value in struct.iter_unpack("<I2xHQ8x", content[24:]):
                symbols[text(link, symbol)] = value if section else None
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
