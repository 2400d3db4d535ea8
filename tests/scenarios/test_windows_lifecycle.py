"""Finding a Windows kernel, following its processes' tables, and its driver coming and going."""

import json

import pytest

from lab import daemon, nt
from lab.nt.kit import COMMAND, DRIVER, standin
from scenarios.windows import POLICY, attached, booted

FAULTED = (0, ["no effect", "exception 0xc0000005"], {("exploit", "blocked")})
DROPPED = (0, ["no effect"], {("hooks", "blocked")})


def pause(host, seconds):
    host.dom0.check(f"sleep {seconds}")


def agent_is_on(windows):
    before = windows.vesperd.counters()["agent_filtered"]
    assert windows.run("block", "exploit trimmed").summary == FAULTED
    return windows.vesperd.counters()["agent_filtered"] > before


def test_running_processes_are_found_though_their_paths_and_headers_are_paged_out(host):
    with booted(host) as guest:
        exploit = guest.start(f"{standin('block')} exploit trimmed --wait 4000")
        hook = guest.start(f"{standin('block')} hooks store imports --wait 5000")
        pause(host, 0.5)
        guest.page_out_pool()
        with attached(host, guest) as windows:
            assert windows.outcome(guest.wait(exploit)).summary == FAULTED
            assert windows.outcome(guest.wait(hook)).summary == DROPPED


def test_the_kernel_is_found_while_the_only_vcpu_is_in_user_mode(host):
    with booted(host, kva_shadow=True) as guest:
        guest.start(f"{standin('block')} ordinary spin")
        in_user_mode = "xl debug-keys v; xl dmesg -c | grep -q 'CS: 0033'"
        host.dom0.check(
            f"until xl pause {guest.domain}; {in_user_mode}; do xl unpause {guest.domain}; done"
        )
        with attached(host, guest) as windows:
            assert windows.vesperd.counters()["processes_now"] == 1
            host.dom0.check(f"xl unpause {guest.domain}")
            assert windows.run("block", "exploit private").summary == FAULTED


@pytest.mark.parametrize("agent", [True, False], ids=["agent-on", "agent-off"])
def test_protection_follows_a_process_whose_roots_move(host, agent):
    with booted(host) as guest, attached(host, guest, agent) as windows:
        guest.load_driver(DRIVER)
        for attack, verdict in (("exploit private", FAULTED), ("hooks store code", DROPPED)):
            pid = guest.start(f"{standin('block')} {attack} --wait 3000")
            pause(host, 1)
            guest.move_roots(pid)
            guest.swap_out(pid)
            assert windows.vesperd.counters()["tables_now"] == 0
            guest.swap_in(pid)
            assert windows.outcome(guest.wait(pid)).summary == verdict


def test_the_agent_follows_the_driver(host):
    with booted(host) as guest:
        guest.load_driver(DRIVER)
        with attached(host, guest) as windows:
            pause(host, 2.5)  # The driver was there first, and says hello again by itself.
            assert agent_is_on(windows)
            guest.sleep_and_wake()
            assert agent_is_on(windows)
            guest.unload_driver()
            assert not agent_is_on(windows)
            guest.load_driver(DRIVER)
            assert agent_is_on(windows)
            assert guest.integrity_ok()
            guest.bugcheck()
            assert not windows.vesperd.counters()["agent"]


def test_an_unknown_build_is_reported_as_unprotected(host):
    pdb = json.loads(nt.own_profile().read_text())["metadata"]["windows"]["pdb"]
    with booted(host) as guest:
        host.dom0.put({"/tmp/policy.yaml": POLICY.encode()})
        result = host.dom0.run(f"rm /tmp/profiles/*; {COMMAND}")
        assert guest.run(f"{standin('block')} exploit private").text == "effect\n"
    assert result.status == 1
    lines = map(json.loads, result.stdout.splitlines())
    (alert,) = (line for line in lines if line["event"]["kind"] == "alert")
    for said in (result.stderr.decode(), alert["message"]):
        assert "unprotected" in said
        assert f"{pdb['GUID']}-{pdb['age']}" in said
        assert "`vesper profile import ntkrnlmp.pdb --dir /tmp/profiles`" in said


def test_inspect_reads_a_live_guest_of_either_kind(lab):
    daemon.install_cli(lab)
    linux = lab.dom0.check("vesper inspect guest --profile /tmp/linux.json")
    assert "     1  /usr/sbin/mailboxd\n" in linux
    with booted(lab) as guest, daemon.protect(lab, POLICY, True, COMMAND):
        pid = guest.start(f"{standin('block')} exploit private --wait 60000")
        pause(lab, 1)
        report = json.loads(lab.dom0.check("vesper inspect nt --profile /tmp/profiles --json"))
    (process,) = (process for process in report["processes"] if process["pid"] == pid)
    assert process["executable"] == standin("block")
    assert r"C:\Windows\System32\ntdll.dll" in [module["path"] for module in process["modules"]]
