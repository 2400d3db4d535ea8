"""Gives a PE file from GNU ld the flags that Microsoft's linker would have given it.

usage: finish_image.py LINKED FINISHED
"""

import sys

import pefile


def main() -> None:
    linked, finished = sys.argv[1:]
    image = pefile.PE(linked, fast_load=True)
    is_driver = image.OPTIONAL_HEADER.Subsystem == pefile.SUBSYSTEM_TYPE["IMAGE_SUBSYSTEM_NATIVE"]
    if is_driver:
        image.FILE_HEADER.Characteristics &= ~pefile.IMAGE_CHARACTERISTICS["IMAGE_FILE_DLL"]
    for section in image.sections:
        # The loader unlocks the import table for itself, by way of the IAT data directory.
        if section.Name.rstrip(b"\0") == b".idata":
            section.IMAGE_SCN_MEM_WRITE = False
        if is_driver and not section.IMAGE_SCN_MEM_DISCARDABLE:
            section.IMAGE_SCN_MEM_NOT_PAGED = True
    image.OPTIONAL_HEADER.CheckSum = image.generate_checksum()
    image.write(finished)


if __name__ == "__main__":
    main()
