"""older_glibc.py LIBRARY: lets the LibVMI of its makers' wheel load on XenServer's glibc 2.17.

Its one later need is the fmemopen of glibc 2.22, which it uses only to parse a configuration that
we never give it. This asks for the original fmemopen instead. It runs under Python 3.6.
"""

import struct
import sys
from pathlib import Path

VERNEED = 0x6FFFFFFE
HASHES = {b"GLIBC_2.22": 0x06969182, b"GLIBC_2.2.5": 0x09691A75}


def main(path: Path) -> None:
    image = bytearray(path.read_bytes())
    (table,) = struct.unpack_from("<Q", image, 0x28)
    size, count = struct.unpack_from("<HH", image, 0x3A)
    sections = [struct.unpack_from("<4xI16xQQI", image, table + n * size) for n in range(count)]
    start, length, strings = next(row[1:] for row in sections if row[0] == VERNEED)
    names = sections[strings][1]
    # Each record has 16 bytes. That of a version begins with its name's hash.
    for record in range(start, start + length, 16):
        if struct.unpack_from("<I", image, record) == (HASHES[b"GLIBC_2.22"],):
            struct.pack_into("<I", image, record, HASHES[b"GLIBC_2.2.5"])
            struct.pack_into("<I", image, record + 8, image.index(b"GLIBC_2.2.5\0", names) - names)
    path.write_bytes(image)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
