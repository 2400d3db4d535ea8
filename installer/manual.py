"""manual.py PROGRAM PAGE: writes a program's man page from its --help, so the two always agree.

It runs under Python 3.6, which is what XenServer has.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

SUMMARIES = {
    "vesper": "check, watch and tune the protection of applications in Xen guests",
    "vesperd": "protect applications in Xen guests, from outside them",
}
FILES = {
    "/etc/vesper/policy.yaml": "The service's policy.",
    "/etc/default/vesperd": "More options for the service, as VESPERD_OPTIONS.",
    "/var/log/vesper/alerts.jsonl": "The service's alerts.",
    "/var/lib/vesper/profiles": "Imported kernel profiles.",
    "/run/vesper": "Journals, what vesperd remembers of each guest, and the socket.",
}
# A name and its value's type, then two spaces or a line break, then what it is for.
ENTRY = re.compile(r"^ {2,4}(\S.*?)(?: {2,}|\s*\n {6,})(\S.*)$", re.MULTILINE)


def roff(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("`", "'")


def output_of(*command: str) -> str:
    return subprocess.check_output(command).decode()


def describe(command: "list[str]") -> "Iterator[str]":
    text = output_of(*command, "--help")
    summary, rest = text.split("Usage: ", 1)
    options, _, subcommands = rest.partition("\nSubcommands:")
    usage = " ".join([Path(command[0]).name, *command[1:], *re.findall(r" ([\[A-Z].*)", rest)[:1]])
    if len(command) == 1:
        yield from (".SH SYNOPSIS", roff(usage), ".SH DESCRIPTION", roff(" ".join(summary.split())))
    elif not subcommands:
        yield from (f".SS {roff(usage)}", roff(summary.strip() + "."))
    for name, purpose in ENTRY.findall(options):
        if len(command) == 1 or not name.startswith("-h,"):
            yield from (".TP", f".B {roff(name)}", roff(purpose))
    if len(command) == 1 and subcommands:
        yield ".SH COMMANDS"
    for name, _ in ENTRY.findall(subcommands):
        yield from describe([*command, name])
    if len(command) == 1 and (status := re.search(r"Exit status: (.*)", rest, re.DOTALL)):
        yield from ('.SH "EXIT STATUS"', roff(" ".join(status[1].split())))


def main(program: str, page: str) -> None:
    name, section = Path(page).name.split(".")
    version = output_of(program, "--version").strip()
    lines = [f'.TH {name.upper()} {section} "" "Vesper {version}"', ".SH NAME"]
    lines += [f"{name} \\- {SUMMARIES[name]}", *describe([program]), ".SH FILES"]
    for path, purpose in FILES.items():
        lines += [".TP", f".I {roff(path)}", roff(purpose)]
    lines += ['.SH "SEE ALSO"', ".BR vesperd (8)" if name == "vesper" else ".BR vesper (1)"]
    Path(page).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
