"""Small, deterministic jobs for Debian's own programs."""

import random
from pathlib import Path

from lab.machine import Lab

INPUTS = Path(__file__).with_name("inputs")

WORKLOADS = {
    "python3": "python3 job.py",
    "sqlite3": "sqlite3 :memory: '.read job.sql'",
    "sort": "sort words.txt",
    "xz": "xz --stdout sample.txt",
    "luajit": "luajit job.lua",
}
# The same programs, doing as little as they can.
START_UPS = {
    "python3": "python3 -c pass",
    "sqlite3": "sqlite3 :memory: .quit",
    "sort": "sort /dev/null",
    "xz": "xz --version",
    "luajit": "luajit -e ''",
}


def install_inputs(lab: Lab) -> None:
    dice = random.Random(1)
    words = ["".join(dice.choices("etaoinshrdlu", k=dice.randint(3, 12))) for _ in range(2000)]
    lines = [" ".join(dice.choices(words, k=6)) + "\n" for _ in range(20000)]
    files: dict[str, Path | bytes] = {f"/work/{path.name}": path for path in INPUTS.glob("job.*")}
    files["/work/words.txt"] = "".join(lines).encode()
    files["/work/sample.txt"] = "".join(lines[:2000]).encode()
    lab.guest.put(files)
    lab.guest.check("sync")
