"""Running programs under libvesper-heap without the lab, and judging the chains that they leave."""

import os
import shutil
import subprocess

from lab.host import BUILD

LIBRARY = BUILD / "sdk/heap/libvesper-heap.so"
TOOL = BUILD / "sdk/checkpoint/vesper-checkpoint"
PROGRAMS = BUILD / "tests/heap"
FAKE_LOG = PROGRAMS / "fake_log.so"
FAULTS = PROGRAMS / "faults.so"
MODES = ("pages", "2", "4", "adaptive")


def environment(preload=(), **settings):
    return {
        "PATH": os.environ["PATH"],
        "LD_PRELOAD": " ".join(map(str, preload)),
        **{name: str(value) for name, value in settings.items()},
    }


def run(folder, *command, preload=(), **settings):
    return subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=environment(preload, **settings),
        capture_output=True,
        text=True,
        timeout=60,
    )


def output(*arguments, **settings):
    result = run(*arguments, **settings)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def tool(*words):
    return run(None, TOOL, *words)


def chains(folder):
    return sorted((folder / "chains").iterdir())


def links(chain):
    return sorted(int(path.stem) for path in chain.glob("*.vcp"))


def regions(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def rebuilt(chain, *number):
    folder = chain / "rebuilt"
    result = tool("rebuild", chain, folder, *number)
    assert result.returncode == 0, result.stderr
    found = regions(folder)
    shutil.rmtree(folder)
    return found


def assert_rebuilds(chain, numbers=None):
    """Each checkpoint gives the very bytes that were copied from the heap when it was taken."""
    assert tool("verify", chain).returncode == 0
    numbers = numbers or links(chain)
    assert numbers
    for number in numbers:
        found, expected = rebuilt(chain, number), regions(chain / f"expected-{number}")
        assert found.keys() == expected.keys()
        assert [name for name in found if found[name] != expected[name]] == [], number
    # They are big, and pytest keeps its folders.
    for folder in [*chain.glob("expected-*"), *chain.glob("failed-*")]:
        shutil.rmtree(folder)
