"""`vesper profile`."""

import json
import lzma
import subprocess

import pytest

from lab import nt
from windows.cli import vesper
from windows.symbols import SUPPORTED, UNSUPPORTED


def refusal(path, tmp_path):
    """What `check` says of a profile. `import` must say the same, and store nothing."""
    checked = vesper("profile", "check", path)
    imported = vesper("profile", "import", path, "--dir", tmp_path / "store")
    assert (checked.returncode, imported.returncode) == (1, 1)
    assert checked.stderr == imported.stderr
    assert not (tmp_path / "store").exists()
    return checked.stderr


def test_usable_profiles_are_trimmed_stored_and_listed(tmp_path):
    store = tmp_path / "new/store"
    assert "has no profiles" in vesper("profile", "list", "--dir", store).stdout
    for path in [nt.own_profile(), *SUPPORTED]:
        assert vesper("profile", "check", path).returncode == 0
        assert vesper("profile", "import", path, "--dir", store).returncode == 0
    listing = vesper("profile", "list", "--dir", store).stdout
    assert listing.count("Windows, ntkrnlmp.pdb") == 1 + len(SUPPORTED)
    assert all((store / path.stem).exists() for path in SUPPORTED)
    for stored in store.iterdir():
        assert stored.stat().st_size < 64 << 10
        # Nothing more is lost the second time.
        assert vesper("profile", "import", stored, "--out", tmp_path / "again").returncode == 0
        assert (tmp_path / "again").read_text() == stored.read_text()


def test_a_truncated_profile_is_refused(tmp_path):
    whole = nt.own_profile().read_bytes()
    (tmp_path / "p.json").write_bytes(whole[:-100])
    (tmp_path / "p.json.xz").write_bytes(lzma.compress(whole)[:-100])
    assert "not valid JSON at byte" in refusal(tmp_path / "p.json", tmp_path)
    assert "it is truncated, damaged or not xz" in refusal(tmp_path / "p.json.xz", tmp_path)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("metadata windows pdb machine_type", 0xAA64, "for another architecture"),
        ("base_types pointer size", 4, "for another architecture"),
        ("metadata windows pdb GUID", "../../etc/passwd", "GUID and age are not valid"),
        ("symbols KiVirtualizationException", None, "too old: Vesper needs build 17763"),
        ("symbols MmPfnDatabase address", 0, "it lacks MmPfnDatabase;"),
        ("user_types _EPROCESS fields Pcb offset", 8, "is not first in its structure"),
        ("user_types _KTHREAD fields Teb", None, "it lacks _KTHREAD.Teb;"),
        ("user_types _KTHREAD fields Teb offset", "8", "it lacks _KTHREAD.Teb;"),
        ("user_types _EPROCESS fields VmDeleted type", {}, "the type of _EPROCESS.VmDeleted;"),
    ],
)
def test_an_unusable_profile_is_refused_with_its_cause(tmp_path, path, value, message):
    isf = place = json.loads(nt.own_profile().read_text())
    *parents, last = path.split()
    for key in parents:
        place = place[key]
    place[last] = value
    (tmp_path / "p.json").write_text(json.dumps(isf))
    assert message in refusal(tmp_path / "p.json", tmp_path)


if UNSUPPORTED:

    @pytest.mark.parametrize("path", UNSUPPORTED, ids=lambda path: path.name[:8])
    def test_a_real_profile_that_is_too_old_is_refused(tmp_path, path):
        message = refusal(path, tmp_path)
        assert "too old: Vesper needs build 17763" in message
        assert "KiVirtualizationException" in message


def test_a_pdb_goes_through_volatility(tmp_path):
    (tmp_path / "k.c").write_text(
        "struct _KAPC { char pad; struct _KAPC* Thread; }"
        " first = {1};\n"
        "int KiVirtualizationException(void) { return first.pad; }\n"
    )
    for command in (
        "clang --target=x86_64-pc-windows-msvc -g -gcodeview -c k.c -o k.obj",
        "lld-link /debug /dll /noentry /out:k.dll /pdb:K.PDB k.obj",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True)
    lacking = refusal(tmp_path / "K.PDB", tmp_path).replace(",", " ").replace(";", " ").split()
    assert {"_KAPC.ApcMode", "MmPfnDatabase"} <= set(lacking)
    assert not {"_KAPC.Thread", "KiVirtualizationException"} & set(lacking)

    (tmp_path / "bad.pdb").write_text("not one")
    assert "Volatility 3 cannot read it" in refusal(tmp_path / "bad.pdb", tmp_path)
