"""Each exception of policy.yaml and windows.py allows its act, and the near misses are stopped."""

import pytest

EFFECT = (0, ["effect"], set())
DROPPED = (0, ["no effect"], {("hooks", "blocked")})
INJECTED = (0, ["effect", "call succeeded", "victim lived"], set())
REFUSED = (0, ["no effect", "call failed", "victim lived"], {("injection", "blocked")})


@pytest.mark.parametrize(
    ("route", "expected"),
    [
        ("hooks store libc", EFFECT),
        ("hooks string-store libc", EFFECT),
        ("hooks store-by-memcpy libc", EFFECT),
        ("hooks store-after-swap libc", EFFECT),
        ("hooks vector-store libc", DROPPED),
        ("hooks memory-file libc", DROPPED),
        ("hooks store library", DROPPED),
        ("hooks store library-imports", EFFECT),
        ("hooks vector-store library-imports", DROPPED),
        ("hooks store idle-library-imports", DROPPED),
        ("exploit shared-anonymous", EFFECT),
        ("exploit heap", (0, ["no effect", "signal 11"], {("exploit", "blocked")})),
    ],
)
def test_on_itself(guest, route, expected):
    assert guest.run(f"excused/standin {route}").summary == expected


@pytest.mark.parametrize(
    ("attacker", "route", "expected"),
    [
        ("free", "vector-write", INJECTED),
        ("free", "memory-file", INJECTED),
        ("free", "vector-write-to-fork", REFUSED),
        ("free", "set-registers", REFUSED),
        ("allow", "vector-write", REFUSED),
    ],
)
def test_by_a_parent(guest, attacker, route, expected):
    assert guest.run(f"{attacker}/standin injection {route} excused/standin").summary == expected


def test_on_windows(windows):
    # A trim takes ntdll's exports out of memory.
    for route in ("store ntdll", "store-after-trim ntdll", "store imports"):
        assert windows.run("excused", f"hooks {route}").summary == EFFECT
    for route in ("write-own-process ntdll", "store library", "store library-imports"):
        assert windows.run("excused", f"hooks {route}").summary == DROPPED
    assert windows.inject("apc", "excused").summary == INJECTED
    assert windows.inject("remote-thread", "excused").summary == REFUSED
