"""Our PE reader against pefile."""

import json
import subprocess
from pathlib import Path

import pefile
import pytest

from windows.cli import vesper
from windows.paths import KIT

WINE = Path("/usr/lib/x86_64-linux-gnu/wine/x86_64-windows")
DLLS = sorted(WINE.glob("*.dll"))
PARTS = 4


def as_pefile_sees(path):
    pe = pefile.PE(path, fast_load=True, max_symbol_exports=1 << 16)
    pe.parse_data_directories([0, 1])
    base, slots = pe.OPTIONAL_HEADER.ImageBase, pe.OPTIONAL_HEADER.DATA_DIRECTORY[12]
    exports = pe.DIRECTORY_ENTRY_EXPORT.symbols if hasattr(pe, "DIRECTORY_ENTRY_EXPORT") else []
    return {
        "image": [
            base,
            pe.OPTIONAL_HEADER.SizeOfImage,
            slots.VirtualAddress,
            slots.VirtualAddress + slots.Size,
        ],
        "sections": [
            (s.VirtualAddress, s.Misc_VirtualSize, s.IMAGE_SCN_MEM_EXECUTE, s.IMAGE_SCN_MEM_WRITE)
            for s in pe.sections
        ],
        "exports": sorted((e.ordinal, e.address, (e.name or b"").decode()) for e in exports),
        "imports": [
            (
                i.address - base,
                library.dll.decode(),
                i.ordinal if i.import_by_ordinal else i.name.decode(),
            )
            for library in getattr(pe, "DIRECTORY_ENTRY_IMPORT", [])
            for i in library.imports
        ],
    }


def as_we_see(path):
    pe = json.loads(vesper("inspect", "--image", path, "--json").stdout)
    return {
        "image": [
            int(number, 16) for number in (pe["base"], pe["size"], *pe["import_table"].values())
        ],
        "sections": [
            (int(s["address"], 16), int(s["size"], 16), s["executable"], s["writable"])
            for s in pe["sections"]
        ],
        "exports": sorted((e["ordinal"], int(e["address"], 16), e["name"]) for e in pe["exports"]),
        "imports": [
            (int(i["address"], 16), i["library"], i["name"] or i["ordinal"]) for i in pe["imports"]
        ],
    }


@pytest.mark.parametrize("part", range(PARTS))
def test_it_agrees_on_every_dll_of_wine(part):
    assert len(DLLS) > 400
    for path in DLLS[part::PARTS]:
        assert as_we_see(path) == as_pefile_sees(path), path


def test_it_agrees_on_a_32_bit_library(tmp_path):
    (tmp_path / "a.c").write_text("__declspec(dllexport) int one(void) { return 1; }")
    (tmp_path / "b.c").write_text(
        "int one(void); __declspec(dllexport) int two(void) { return one() + 1; }"
    )
    for command in (
        "clang --target=i686-pc-windows-msvc -c a.c b.c",
        "lld-link /dll /noentry a.o",
        "lld-link /dll /noentry b.o a.lib",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True)
    ours = as_we_see(tmp_path / "b.dll")
    assert ours == as_pefile_sees(tmp_path / "b.dll")
    assert [name for *_, name in ours["imports"] + ours["exports"]] == ["one", "two"]


def test_a_file_that_is_cut_short_anywhere_is_read_or_refused(tmp_path):
    whole = (KIT / "library.dll").read_bytes()
    for size in range(0, len(whole), 211):
        (tmp_path / "cut.dll").write_bytes(whole[:size])
        done = vesper("inspect", "--image", tmp_path / "cut.dll")
        assert done.returncode == 0 or (done.returncode == 1 and "not a PE file" in done.stderr)
