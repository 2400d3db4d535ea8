import pytest

from scenarios.harness import KILLED

EFFECT = (0, ["effect"], set())
REFUSED = (0, ["no effect"], {("children", "blocked")})
SHELL = "/bin/sh -c 'echo effect'"
FAULT = ["no effect", "signal 11"]


@pytest.mark.parametrize("route", ["exec", "fork", "thread", "spawn", "memfd"])
def test_a_shell_does_not_start(guest, route):
    assert guest.run(f"block/standin children {route} {SHELL}").summary == EFFECT
    assert guest.run(f"confined/standin children {route} {SHELL}").summary == REFUSED


def test_each_action(guest):
    audited = (0, ["effect"], {("children", "audited")})
    assert guest.run(f"confined-audit/standin children spawn {SHELL}").summary == audited
    killed = (KILLED, [], {("children", "killed")})
    assert guest.run(f"confined-kill/standin children spawn {SHELL}").summary == killed


@pytest.mark.parametrize("path", ["/proc/self/exe", "/work/confined/standin"])
def test_a_copy_of_itself_starts_and_has_the_same_rules(guest, path):
    outcome = guest.run(f"confined/standin children spawn {path} children exec {SHELL}")
    assert outcome.summary == REFUSED
    assert outcome.alerts[0]["file"]["path"] == "/usr/bin/dash"


def test_the_loader_is_not_a_copy_of_it(guest):
    loader = "/lib64/ld-linux-x86-64.so.2"
    assert guest.run(f"confined/standin children exec {loader} {SHELL}").summary == REFUSED


def test_an_allowed_child_has_its_own_app_or_none(guest):
    start = "confined/standin children spawn /work/{}/standin"
    assert guest.run(start.format("free") + " exploit heap").summary == EFFECT
    assert guest.run(start.format("block") + f" children exec {SHELL}").summary == EFFECT
    outcome = guest.run(start.format("block") + " exploit heap")
    assert outcome.summary == (0, FAULT, {("exploit", "blocked")})
    assert outcome.alerts[0]["rule"]["name"] == "block"


def test_an_exception_for_a_script_allows_neither_its_shell_nor_a_link_in_its_place(guest):
    guest.run(r"printf '#!/bin/sh\necho effect\n' > helper.sh; chmod +x helper.sh")
    assert guest.run("confined/standin children exec /work/helper.sh").summary == EFFECT
    assert guest.run("confined/standin children exec /bin/sh /work/helper.sh").summary == REFUSED
    guest.run("ln -sf /bin/sh helper.sh")
    outcome = guest.run("confined/standin children exec /work/helper.sh -c 'echo effect'")
    guest.run("rm helper.sh")
    assert outcome.summary == REFUSED


def test_a_protected_script_finds_its_interpreter_and_may_not_start_it_bare(guest):
    script = b"#!/usr/bin/env sh\necho started\nsh -c 'echo effect' || echo no effect\n"
    guest.lab.guest.put({"/work/confined/job": script})
    outcome = guest.run("chmod +x confined/job; confined/job")
    assert outcome.summary == (0, ["started", "no effect"], REFUSED[2])


def test_an_exception_for_a_command_line_allows_no_other(guest):
    start = "confined/standin children exec /bin/sh -c"
    assert guest.run(f"{start} 'echo effect #1'").summary == EFFECT
    for rest in ("'echo effect #12'", "'echo effect #1' ''", f"'echo effect #1' {'a' * 5000}"):
        assert guest.run(f"{start} {rest}").summary == REFUSED
