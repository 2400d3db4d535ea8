import hashlib
import random

import pytest

from lab.host import BUILD
from scenarios.harness import KILLED, protected
from scenarios.operating import Waiting

EFFECT = (0, ["effect"], set())
REFUSED = (0, ["no effect"], {("libraries", "blocked")})
# Each makes /opt/a/b.so one that an ordinary user could have written.
WRITABLE = {
    "its owner": "chown 1000 b.so",
    "its mode": "chmod o+w b.so",
    "its group": "chgrp 1000 b.so; chmod g+w b.so",
    "its folder": "chown 1000 .",
    "a folder above": "chmod 1777 ..",
}


def drop(guest, path):
    guest.run(f"mkdir -p $(dirname {path}); cp payload.so {path}")
    return path


@pytest.mark.parametrize("folder", ["/tmp", "/dev/shm"])
@pytest.mark.parametrize("route", ["dlopen", "mmap", "mprotect", "preloaded"])
def test_a_dropped_library_does_not_load(guest, route, folder):
    path = drop(guest, f"{folder}/dropped.so")
    command = f"LD_PRELOAD={path * (route == 'preloaded')} {{}}/standin libraries {route} {path}"
    assert guest.run(command.format("free")).summary == EFFECT
    outcome = guest.run(command.format("confined"))
    assert outcome.summary == REFUSED
    assert outcome.alerts[0]["file"]["path"] == path


@pytest.mark.parametrize("change", WRITABLE.values(), ids=WRITABLE)
def test_what_counts_is_who_could_have_written_it(guest, change):
    guest.run("rm -rf /opt")
    load = f"confined/standin libraries dlopen {drop(guest, '/opt/a/b.so')}"
    assert guest.run(load).summary == EFFECT
    assert guest.run(f"(cd /opt/a; {change}); {load}; rm -r /opt").summary == REFUSED


def test_each_action(guest):
    load = f"standin libraries dlopen {drop(guest, '/tmp/dropped.so')}"
    assert guest.run(f"block/{load}").summary == EFFECT
    audited = (0, ["effect"], {("libraries", "audited")})
    assert guest.run(f"confined-audit/{load}").summary == audited
    assert guest.run(f"confined-kill/{load}").summary == (KILLED, [], {("libraries", "killed")})


def test_a_loader_that_a_user_could_have_written_does_not_run(guest):
    own = (BUILD / "tests/guests/linux/standin").read_bytes()
    own = own.replace(b"/lib64/ld-linux-x86-64.so.2", b"/tmp/ld.so".ljust(27, b"\0"))
    guest.lab.guest.put({"/work/confined/own": own})
    guest.run(
        "chmod +x confined/own; cp confined/own block; cp /lib64/ld-linux-x86-64.so.2 /tmp/ld.so"
    )
    load = "own libraries dlopen /work/payload.so"
    assert guest.run(f"block/{load}").summary == EFFECT
    outcome = guest.run(f"confined/{load}")
    assert (outcome.status, outcome.lines) == (139, [])
    assert ("libraries", "blocked") in outcome.verdicts


def test_an_exception_names_a_real_path(guest):
    load = "confined/standin libraries dlopen"
    assert guest.run(f"{load} {drop(guest, '/tmp/plugins/a.so')}").summary == EFFECT
    guest.run(f"ln -sf {drop(guest, '/tmp/dropped.so')} /tmp/plugins/link.so")
    assert guest.run(f"{load} /tmp/plugins/link.so").summary == REFUSED


def test_an_exception_names_a_hash_even_of_a_file_that_is_not_in_memory(lab, agent):
    # The loader never reads what follows the library's own bytes.
    known = (BUILD / "tests/guests/linux/payload.so").read_bytes()
    known += random.Random(1).randbytes(600_000)
    digest = hashlib.sha256(known).hexdigest()
    lab.guest.put({"/tmp/known.so": known, "/tmp/other.so": known[:-1] + b"?"})
    policy = (
        "version: 1\napps: [{name: a, path: /work/block/*, libraries: block}]\nexceptions:\n"
        f"  - {{app: a, protection: libraries, target: {{sha256: {digest.upper()}}}, reason: r}}"
    )
    early = Waiting(lab, "early", "libraries again /tmp/other.so", "THEN_WAIT_AT")
    with protected(lab, agent, policy) as guest:
        # What was loaded before the policy came is reported, and goes on running.
        assert guest.run("true").verdicts == {("libraries", "audited")}
        assert early.finish() == ["effect"] * 2

        load = "sync; echo 1 > /proc/sys/vm/drop_caches; block/standin libraries dlopen"
        assert guest.run(f"{load} /tmp/known.so").summary == EFFECT
        outcome = guest.run(f"{load} /tmp/other.so")
        assert outcome.summary == REFUSED
        other = hashlib.sha256(known[:-1] + b"?").hexdigest()
        assert outcome.alerts[0]["file"]["hash"] == {"sha256": other}
