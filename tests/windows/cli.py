"""The built command line."""

import os
import subprocess
import sys
from pathlib import Path

from windows.paths import BUILD


def vesper(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    # Our Python has Volatility 3.
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = [BUILD / "meson/vmi-core/vesper", *arguments]
    return subprocess.run(
        command, capture_output=True, text=True, env=env, timeout=120, check=False
    )
