"""libvmi_walk.py MEMORY PROFILE ROOT RESULT: writes the processes that LibVMI finds, as JSON."""

import ctypes
import json
import sys
import sysconfig
from ctypes import byref, c_char_p, c_uint64, c_void_p
from pathlib import Path

FILE_MODE, BY_NAME, HASH_TABLE, WINDOWS = 2, 1, 2, 2
MAX_PROCESSES = 4096


def main(memory: str, profile: str, root: str, result: str) -> None:
    # The wheel's LibVMI does not find the JSON library beside it, which sorts first.
    wheel = sorted(Path(sysconfig.get_path("platlib")).glob("libvmi.libs/lib*"))
    libvmi = [ctypes.CDLL(name) for name in [*map(str, wheel)] or ["libvmi.so.0"]][-1]
    libvmi.vmi_read_str_va.restype = c_char_p
    vmi = c_void_p()
    if libvmi.vmi_init(byref(vmi), FILE_MODE, memory.encode(), c_uint64(BY_NAME), None, None):
        sys.exit(f"LibVMI cannot open {memory}")
    glib = ctypes.CDLL("libglib-2.0.so.0")
    glib.g_hash_table_new.restype = c_void_p
    table = c_void_p(glib.g_hash_table_new(glib.g_str_hash, glib.g_str_equal))
    settings = {
        b"os_type": b"Windows",
        b"volatility_ist": profile.encode(),
        b"kpgd": byref(c_uint64(int(root))),
    }
    for key, setting in settings.items():
        glib.g_hash_table_insert(table, key, setting)
    if libvmi.vmi_init_os(vmi, HASH_TABLE, table, None) != WINDOWS:
        sys.exit(f"LibVMI finds no Windows in {memory}")

    def ask(function: str, *arguments: object) -> int:
        value = c_uint64()
        if getattr(libvmi, function)(vmi, *arguments, byref(value)):
            sys.exit(f"{function}{arguments} failed")
        return value.value

    def word(address: int) -> int:
        return ask("vmi_read_addr_va", c_uint64(address), 0)

    members = (
        b"ActiveProcessLinks",
        b"UniqueProcessId",
        b"InheritedFromUniqueProcessId",
        b"ImageFileName",
    )
    links, pid, parent, name = (
        ask("vmi_get_kernel_struct_offset", b"_EPROCESS", member) for member in members
    )
    link = head = ask("vmi_translate_ksym2v", b"PsActiveProcessHead")
    rows: list[tuple[int, int, str]] = []
    while (link := word(link)) != head and len(rows) < MAX_PROCESSES:
        process = link - links
        text = libvmi.vmi_read_str_va(vmi, c_uint64(process + name), 0).decode()
        rows.append((word(process + pid), word(process + parent), text))
    Path(result).write_text(json.dumps(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
