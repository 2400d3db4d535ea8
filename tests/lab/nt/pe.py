"""The PE header that makes the kernel look like ntoskrnl.exe."""

import struct
import uuid
from collections.abc import Sequence

from lab.nt.isf import Profile

CODE, READ_ONLY, DATA = 0x68000020, 0x48000040, 0xC8000040
EXPORTS_SIZE, DEBUG_SIZE, NAME_SIZE = 40, 28, 16


def directories(profile: Profile, rva: int) -> bytes:
    """To lie at `rva`: the export directory, the debug directory, and what they point to."""
    name = rva + EXPORTS_SIZE + DEBUG_SIZE
    record = struct.pack("<4s16sI", b"RSDS", uuid.UUID(profile.guid).bytes_le, profile.age)
    record += profile.database.encode() + b"\0"
    exports = struct.pack("<12xII20x", name, 1)
    debug = struct.pack("<12xIIII", 2, len(record), name + NAME_SIZE, name + NAME_SIZE)
    return exports + debug + b"ntoskrnl.exe".ljust(NAME_SIZE, b"\0") + record


def header(
    base: int, size: int, entry: int, tables: int, sections: Sequence[tuple[str, int, int, int]]
) -> bytes:
    """`tables` is where the directories are. A section is a name, RVA, size and characteristics."""
    listed = {0: (tables, EXPORTS_SIZE + DEBUG_SIZE + NAME_SIZE)}
    listed[6] = (tables + EXPORTS_SIZE, DEBUG_SIZE)
    optional = struct.pack(
        "<HBB12xIIQII6H4xIIIHH4Q4xI",
        *(0x20B, 14, 20, entry, 0x1000, base, 0x1000, 0x200, 10, 0, 10, 0, 10, 0),
        *(size, 0x1000, 0, 1, 0x160, 0x80000, 0x2000, 0x100000, 0x1000, 16),
    ) + b"".join(struct.pack("<II", *listed.get(index, (0, 0))) for index in range(16))
    return (
        struct.pack("<2s58xI", b"MZ", 0x100).ljust(0x100, b"\0")
        + struct.pack("<4sHH12xHH", b"PE", 0x8664, len(sections), len(optional), 0x22)
        + optional
        + b"".join(
            struct.pack("<8sIIII12xI", name.encode(), length, rva, length, rva, flags)
            for name, rva, length, flags in sections
        )
    )
