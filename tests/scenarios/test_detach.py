"""Letting a guest go so that it can be moved, and taking it up again."""

from lab import daemon
from lab.host import ROOT
from lab.machine import GUEST
from lab.xen import Probe
from scenarios.harness import kernel_complaints
from scenarios.test_fleet import attack_linux, changes, protects, settle, start

HOOK = "/etc/xapi.d/vm-pre-migrate/50vesper"
XE = b"#!/bin/sh\ncat /tmp/operations\n"


def test_a_migration_that_fails_and_one_that_works(lab):
    daemon.install_cli(lab)
    lab.dom0.put({HOOK: ROOT / "installer/host/xapi-hook", "/bin/xe": XE})
    probe, vesperd = Probe(lab, GUEST), start(lab)
    uuid = settle(lab, vesperd, protects(GUEST))[GUEST]["uuid"]

    # As xenopsd calls it. It returns only once Xen has nothing of ours.
    lab.dom0.check(
        "chmod +x /bin/xe; echo 'OpaqueRef:1: pool_migrate' > /tmp/operations\n"
        f"{HOOK} -vmuuid {uuid} -reason source -vmdomid {probe.domain}"
    )
    assert (probe.state()["ring"], probe.state()["views"]) == (0, 0)
    # The request outlasts vesperd, and a time in which xapi does not answer.
    vesperd.stop()
    vesperd = start(lab)
    lab.dom0.check("rm /tmp/operations; sleep 2")
    settle(lab, vesperd, lambda guests: "for: a migration" in guests[GUEST]["reason"])
    assert attack_linux(lab) == "effect"
    # Neither the hook nor a command ends a request that is not its own.
    lab.dom0.check(f"vesper detach --reason mine {GUEST}; : > /tmp/operations")
    assert lab.dom0.run(f"vesper detach {GUEST} -- sh -c 'sleep 2.5; exit 7'").status == 7
    assert lab.dom0.check(f"xenstore ls /local/domain/{probe.domain}/vesper-detach").endswith(
        '"mine"\n'
    )
    assert (
        lab.dom0.check(f"xenstore list /local/domain/{probe.domain}/vesper-detach | wc -l") == "1\n"
    )
    lab.dom0.check(f"vesper attach {GUEST}")
    settle(lab, vesperd, protects(GUEST))
    assert [(one["event"]["action"], one["event"]["kind"]) for one in changes(vesperd)] == [
        (action, "event") for action in ("started", "detached", "resumed")
    ]

    # A detach that fails holds back only a guest that Vesper is attached to.
    lab.dom0.check("mkdir /tmp/broken; ln -s /bin/false /tmp/broken/vesper")
    for who, status in ((uuid, 2), ("another", 0)):
        assert lab.dom0.run(f"PATH=/tmp/broken:$PATH {HOOK} -vmuuid {who}").status == status

    lab.guest.check("mkfifo /tmp/go; WAIT_AT=/tmp/go /work/block/standin exploit heap > /tmp/out &")
    # A migration takes Xen's log from `vesper memory dirty`, which must then leave it alone.
    both = (
        f"vesper memory dirty {GUEST} -d 0.2 -n 999 2> /tmp/dirty & sleep 5\n"
        f"xl migrate -s '' {GUEST} 'xl migrate-receive'"
    )
    lab.dom0.check(f"cat > /tmp/both; vesper detach {GUEST} -- sh /tmp/both", both.encode())
    assert "it is being migrated" in lab.dom0.check("tail -n 1 /tmp/dirty")
    assert Probe(lab, GUEST).domain != probe.domain
    settle(lab, vesperd, protects(GUEST))
    assert lab.guest.check("echo > /tmp/go; sleep 1; head -n 1 /tmp/out") == "no effect\n"
    (resumed,) = (one for one in changes(vesperd) if one["event"]["action"] == "resumed")
    assert (resumed["event"]["duration"] > 5e9, "partial" in resumed["vesper"]) == (True, False)
    assert kernel_complaints(lab) == []
    vesperd.stop()
