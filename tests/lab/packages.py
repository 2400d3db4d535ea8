"""What `./dev dist` builds, kept until its source changes."""

import sys
from pathlib import Path

from dist import source
from lab.host import ROOT, cached, run


def build() -> Path:
    def make(folder: Path) -> None:
        path = {"PYTHONPATH": str(ROOT / "installer")}
        run(sys.executable, "-P", "-m", "dist", "--out", folder / "dist", env=path)

    parts = [ROOT / part for part in (*source.PARTS, "installer", "agent-driver", "sdk")]
    files = {path for part in parts for path in (part, *part.rglob("*")) if path.is_file()}
    inputs = sorted(path for path in files if path.suffix not in (".pyc", ".md"))
    return cached("dist", "building the packages and the appliance", inputs, make) / "dist"
