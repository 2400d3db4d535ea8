"""Real Windows profiles, which are not ours to ship. VESPER_WINDOWS_SYMBOLS names their folder."""

import os
from pathlib import Path

# Windows 7, by the GUID of its kernel's PDB.
TOO_OLD = ("339E74133576439CBCDF7E0229DA3773",)


def _all() -> list[Path]:
    folder = os.environ.get("VESPER_WINDOWS_SYMBOLS")
    found = sorted(Path(folder).resolve().rglob("*.json.xz")) if folder else []
    if folder and not found:
        raise FileNotFoundError(f"VESPER_WINDOWS_SYMBOLS is {folder}, which has no .json.xz files")
    return found


SUPPORTED = [path for path in _all() if not path.name.startswith(TOO_OLD)]
UNSUPPORTED = [path for path in _all() if path.name.startswith(TOO_OLD)]
