"""What every package's build needs: the checkout, its version and date, and running tools."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class BuildError(Exception):
    """Something could not be built or run. The message says why."""


def run(
    *command: str | Path,
    cwd: Path | None = None,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
) -> bytes:
    """Run a tool, with `env` added to our own, and return what it printed."""
    # Debian keeps mke2fs and its kin off an ordinary user's path.
    path = os.environ["PATH"] + ":/usr/sbin:/sbin"
    whole = {**os.environ, "PATH": path, "LC_ALL": "C.UTF-8", **(env or {})}
    done = subprocess.run(
        command, cwd=cwd, env=whole, input=stdin, capture_output=True, check=False
    )
    if done.returncode:
        tail = (done.stdout[-3000:] + done.stderr[-3000:]).decode(errors="replace")
        raise BuildError(f"{command[0]} exited with {done.returncode}:\n{tail}")
    return done.stdout


def version() -> str:
    return str(re.findall(r"^  version: '(.+)'", (ROOT / "meson.build").read_text(), re.M)[0])


def epoch() -> int:
    """The time that packages carry, so that two builds of one commit agree."""
    if given := os.environ.get("SOURCE_DATE_EPOCH"):
        return int(given)
    if (ROOT / ".git").exists():
        return int(run("git", "log", "-1", "--format=%ct", cwd=ROOT))
    return int((ROOT / "meson.build").stat().st_mtime)  # As `git archive` has set it.
