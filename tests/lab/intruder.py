"""The programs of tests/guests/intruder, which can run a route in either guest's kernel."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from lab import module, nt
from lab.host import BUILD
from lab.machine import Lab
from lab.nt.kit import FILES, install_profile

PROGRAMS = BUILD / "tests/guests/intruder"
PAIR = re.compile(r"^([0-9a-fx]+) ([0-9a-fx]+)$", re.MULTILINE)


class Result(NamedTuple):
    fault: int
    value: int


def install_in_linux(lab: Lab) -> None:
    if lab.guest.run("test -e /proc/intruder").status == 0:
        return
    lab.guest.put({"/work/intruder": PROGRAMS / "intruder", "/work/intruder.ko": module.build()})
    lab.guest.check("cd /work; cp intruder free; cp intruder block; insmod intruder.ko")


@contextmanager
def booted_windows(lab: Lab, kva_shadow: bool = True) -> Iterator[nt.NtGuest]:
    install_profile(lab, nt.own_profile())
    files = {**FILES, r"C:\Apps\block\intruder.exe": PROGRAMS / "intruder.exe"}
    with nt.boot(lab, nt.own_profile(), kva_shadow=kva_shadow, files=files) as guest:
        yield guest


def parse(text: str) -> Result:
    return Result(*(int(number, 16) for number in PAIR.findall(text)[-1]))
