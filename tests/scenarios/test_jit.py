"""Generated code: who made it executable, and where its system calls come from."""

import pytest

from lab import daemon
from scenarios.harness import KILLED, protected
from scenarios.operating import Waiting, apply
from scenarios.test_exploit import BLOCKED, EFFECT, ROUTES

# Those in which the program makes memory of its own executable, and leaves it where it is.
OWN_ROUTES = {
    *("anonymous", "write-then-execute", "execute-only", "thread", "forked", "copy-on-write"),
    *("swapped", "huge-page", "split-huge-page", "read-implies-execute", "far-protect"),
    "far-in-child",
}
REFUSED = (0, ["no effect"], {("exploit", "blocked")})


@pytest.mark.parametrize("route", ROUTES)
def test_an_engine_runs_its_own_code_and_never_the_heap_or_a_stack(guest, route):
    expected = EFFECT if route in OWN_ROUTES else BLOCKED
    assert guest.run(f"engine/standin exploit {route}").summary == expected


@pytest.mark.parametrize("route", ["large-block", "thread-heap", "static-buffer"])
def test_nor_does_the_rest_of_the_heap_or_a_modules_data(guest, route):
    assert guest.run(f"free/standin jit {route}").summary == EFFECT
    outcome = guest.run(f"engine/standin jit {route}")
    assert outcome.summary == BLOCKED
    assert outcome.alerts[0]["vesper"]["grant"]["on_data"]


@pytest.mark.parametrize("route", ["by-library", "protected-by-library"])
def test_a_librarys_code_runs_only_if_it_is_named(guest, route):
    assert guest.run(f"engines/standin jit {route}").summary == EFFECT
    for folder in ("engine", "block"):
        outcome = guest.run(f"{folder}/standin jit {route}")
        assert outcome.summary == BLOCKED
        assert outcome.alerts[0]["dll"] == {"name": "generator.so", "path": "/work/generator.so"}


@pytest.mark.parametrize(
    "route", ["mapped-over", "data-mapped-over", "shared-mapped-over", "moved-over", "grown-over"]
)
def test_a_range_loses_its_trust_when_anything_is_mapped_over_it(guest, route):
    assert guest.run(f"free/standin jit {route}").summary == (0, ["effect"] * 2, set())
    outcome = guest.run(f"engine/standin jit {route}")
    assert outcome.summary == (0, ["effect", *BLOCKED[1]], BLOCKED[2])


def test_the_rest_of_the_range_keeps_it(guest):
    outcome = guest.run("engine/standin jit beside-what-is-mapped-over")
    assert outcome.summary == (0, ["effect"] * 2, set())


def test_events_stay_flat_as_generated_code_grows(guest):
    def events(megabytes):
        before = guest.vesperd.counters()
        outcome = guest.run(f"engine/standin jit grow {megabytes}")
        assert outcome.summary == (0, ["effect"] * 2, set())
        after = guest.vesperd.counters()
        return after["appliance_relevant"] + after["appliance_forwarded"] - (
            before["appliance_relevant"] + before["appliance_forwarded"]
        ), after["exits"] - before["exits"]

    small, large = events(4), events(40)  # That is 9,216 more pages, in 18 more tables.
    assert large[0] - small[0] < 10
    # Without the agent, the two tables at the range's ends still take an exit for each write.
    assert large[1] - small[1] < (50 if guest.agent else 3000)


def test_the_self_check_agrees_while_generated_code_is_in_place(guest):
    waiting = Waiting(guest.lab, "grown", "jit grow 6", "THEN_WAIT_AT", "engine")
    assert guest.vesperd.verify() == []
    assert waiting.finish() == ["effect"] * 2


@pytest.mark.parametrize("route", ["generated-mprotect", "generated-exec"])
def test_a_system_call_from_generated_code_fails(guest, route):
    assert guest.run(f"jit/standin jit {route}").summary == EFFECT
    outcome = guest.run(f"engine/standin jit {route}")
    assert outcome.summary == REFUSED
    assert outcome.alerts[0]["vesper"]["act"] == "system_call"
    assert outcome.alerts[0]["dll"]["path"] == "/work/engine/standin"


@pytest.mark.parametrize("route", ["pivot-call", "pivot-return"])
def test_a_system_call_on_a_pivoted_stack_fails(guest, route):
    assert guest.run(f"free/standin jit {route}").summary == EFFECT
    outcome = guest.run(f"block/standin jit {route}")
    assert outcome.summary == REFUSED
    assert outcome.alerts[0]["vesper"]["act"] == "stack_pivot"
    assert guest.run(f"kill/standin jit {route}").summary == (KILLED, [], {("exploit", "killed")})


@pytest.mark.parametrize("route", ["coroutine", "signal-stack"])
def test_another_stack_that_is_used_in_good_faith_is_no_pivot(guest, route):
    assert guest.run(f"kill/standin jit {route}").summary == EFFECT


def test_the_default_trusts_real_code_generators_and_not_what_they_pass_on(guest):
    """The policy gives python3 and block/grep the default."""
    guest.run("cp /usr/bin/grep block")
    assert guest.run(r"echo effect | block/grep -P 'e\w+t'").summary == EFFECT
    callback = 'print(c.CFUNCTYPE(c.c_int)(lambda: 4)() * "e")'
    lua = (
        'l = c.CDLL("libluajit-5.1.so.2"); l.luaL_newstate.restype = c.c_void_p;'
        "s = c.c_void_p(l.luaL_newstate()); l.luaL_openlibs(s);"
        'l.luaL_loadstring(s, b"local n = 0 for i = 1, 1e4 do n = n + i end'
        ' print(n, require([[jit.util]]).traceinfo(1) ~= nil) io.flush()"); l.lua_pcall(s, 0, 0, 0)'
    )
    passed_on = (
        "m = c.CDLL(None).mmap; m.restype = c.c_void_p; p = m(None, 4096, 7, 34, -1, 0);"
        'c.memmove(p, b"\\xc3", 1); c.CFUNCTYPE(None)(p)()'
    )
    outcome = guest.run(f"python3 -uc 'import ctypes as c; {callback}; {lua}; {passed_on}'")
    assert outcome.summary == (139, ["eeee", "50005000\ttrue"], {("exploit", "blocked")})
    (alert,) = outcome.alerts
    assert alert["dll"]["name"].startswith("libffi.so")
    assert alert["vesper"]["grant"]["indirect"]


def test_trust_follows_the_policy_and_outlasts_a_restart(lab):
    engine = "apps: [{name: a, path: /work/engine/*, jit: engine}]\n"
    with protected(lab, True, f"version: 1\n{engine}"):
        first, second = (
            Waiting(lab, name, "jit grow 4", "THEN_WAIT_AT", "engine") for name in ("one", "two")
        )
    with protected(lab, True, f"version: 1\n{engine}") as guest:
        assert first.finish() == ["effect"] * 2
        (alert,) = guest.vesperd.new_alerts()
        assert (alert["event"]["action"], alert["vesper"]["cause"]) == ("degraded", "history")

        third = Waiting(lab, "three", "jit grow 4", "THEN_WAIT_AT", "engine")
        daemon.install_cli(lab)
        assert apply(lab, engine.replace("jit: engine", "jit: deny")).status == 0
        assert second.finish() == third.finish() == ["effect", *BLOCKED[1]]
        assert guest.vesperd.verify() == []
