"""Gives a PE file from GNU ld the flags that Microsoft's linker would have given it.

usage: finish_image.py LINKED FINISHED
"""

import struct
import sys
from pathlib import Path

# Offsets: in the DOS header, from the PE signature, and in a section header.
PE_OFFSET = 0x3C
SECTION_COUNT, OPTIONAL_SIZE, FILE_FLAGS, OPTIONAL_HEADER = 6, 20, 22, 24
CHECKSUM, SUBSYSTEM = OPTIONAL_HEADER + 64, OPTIONAL_HEADER + 68
SECTION_FLAGS, SECTION_SIZE = 36, 40

NATIVE = 1
DLL = 0x2000
DISCARDABLE, NOT_PAGED, WRITABLE = 0x0200_0000, 0x0800_0000, 0x8000_0000


def read(image: bytearray, offset: int, size: int) -> int:
    return int.from_bytes(image[offset : offset + size], "little")


def checksum(image: bytearray) -> int:
    """The ones' complement sum of the file's 16-bit words, plus its length."""
    total: int = sum(word for (word,) in struct.iter_unpack("<H", image + bytes(len(image) % 2)))
    while total > 0xFFFF:
        total = (total & 0xFFFF) + (total >> 16)
    return total + len(image)


def finish(image: bytearray) -> None:
    header = read(image, PE_OFFSET, 4)
    is_driver = read(image, header + SUBSYSTEM, 2) == NATIVE
    if is_driver:
        file_flags = read(image, header + FILE_FLAGS, 2)
        struct.pack_into("<H", image, header + FILE_FLAGS, file_flags & ~DLL)

    sections = header + OPTIONAL_HEADER + read(image, header + OPTIONAL_SIZE, 2)
    for index in range(read(image, header + SECTION_COUNT, 2)):
        section = sections + index * SECTION_SIZE
        flags = read(image, section + SECTION_FLAGS, 4)
        # The loader unlocks the import table for itself, by way of the IAT data directory.
        if image.startswith(b".idata\0", section):
            flags &= ~WRITABLE
        if is_driver and not flags & DISCARDABLE:
            flags |= NOT_PAGED
        struct.pack_into("<I", image, section + SECTION_FLAGS, flags)

    struct.pack_into("<I", image, header + CHECKSUM, 0)
    struct.pack_into("<I", image, header + CHECKSUM, checksum(image))


def main() -> None:
    linked, finished = map(Path, sys.argv[1:])
    image = bytearray(linked.read_bytes())
    finish(image)
    finished.write_bytes(image)


if __name__ == "__main__":
    main()
