"""What must hold of every command that changes something, wherever it is stopped."""

import os
import signal

import pytest

from pool.world import NO_FAULT


def install_in_dom0(world):
    world.one.set("boot-ept", "ept=no-exec-sp")
    world.two.set("boot-altp2m", "altp2m=1")
    return ["install"]


def install_a_security_vm(world):
    """The package's steps are the same in both modes, so they are left to dom0's cases."""
    world.two.allow_security_vm()
    world.two.set("package", (world.folder / "0.3.0.rpm").read_bytes().split(b"\n")[-2].decode())
    world.two.write("etc/xapi.d/plugins/vesper", "plugin")
    world.two.set("boot-altp2m", "altp2m=1")
    world.two.set("boot-ept", "ept=no-ad")
    return ["install", "--host", "two"]


def upgrade_in_dom0(world):
    world.run("install", "--host", "one")
    return ["upgrade", "--host", "one"]


def upgrade_a_security_vm(world):
    world.run(*install_a_security_vm(world))
    world.contents[world.disk(*world.appliances(), "1")] = b"policy and alerts"
    world.ship("vesper-appliance-0.3.0.xva", b"XVA, rebuilt")
    return ["upgrade", "--host", "two", "--rpm", world.folder / "0.3.0.rpm"]


def push_agent(world):
    world.run("install", "--host", "two")
    world.add_guest("desk", host=1, disc="office.iso")
    return ["push-agent", "--vm", "desk", "--eject", "--wait", "0"]


def uninstall_from_dom0(world):
    world.run(*push_agent(world), status=3)
    return ["uninstall", "--host", "two"]


def uninstall_a_security_vm(world):
    world.run(*install_a_security_vm(world))
    return ["uninstall", "--host", "two", "--purge"]


COMMANDS = pytest.mark.parametrize(
    "prepare",
    [
        *(install_in_dom0, install_a_security_vm, upgrade_in_dom0, upgrade_a_security_vm),
        *(push_agent, uninstall_from_dom0, uninstall_a_security_vm),
    ],
)


def steps(result):
    return [line.partition("] ")[2] for line in result.text.splitlines() if line.startswith("[")]


@COMMANDS
def test_a_dry_run_foretells_the_changes_and_a_repeat_makes_none(world, prepare):
    command = prepare(world)
    before = world.state()
    world.fail_change(NO_FAULT, "none")
    dry = world.run(*command, "--dry-run", status=None)
    assert (world.state(), world.changes_until_fault()) == (before, NO_FAULT)

    real = world.run(*command, status=dry.status)
    after = world.state()
    assert after != before
    assert steps(dry) == steps(real)
    assert not world.db["task"]

    world.fail_change(NO_FAULT, "none")
    assert "Nothing to change." in world.run(*command, status=real.status).text
    assert (world.state(), world.changes_until_fault()) == (after, NO_FAULT)


@COMMANDS
def test_each_change_can_fail(world, prepare, soak):
    """The Nth change is refused; or is made, but its answer is lost; or Ctrl-C comes during it.
    Without --soak, every N is refused, and the other two are tried on a sample."""
    command = prepare(world)
    before, restore = world.state(), world.save()
    world.fail_change(NO_FAULT, "none")
    success = world.run(*command, status=None).status
    goal, count = world.outline(), NO_FAULT - world.changes_until_fault()
    assert success in (0, 3)
    restore()

    numbers = range(1, count + 1)
    faults = [(number, "refused") for number in numbers]
    faults += [(number, "unanswered") for number in (numbers if soak else numbers[1::4])]
    faults += [(number, "interrupted") for number in (numbers if soak else [count // 2])]
    undone = set()
    for number, fault in faults:
        world.fail_change(number, fault)
        result = world.run(*command, status=None)
        assert world.changes_until_fault() <= 0, "the fault was never reached"
        if result.status == (130 if fault == "interrupted" else 1):
            undone.add(number)
            assert world.state() == before, result.text
            continue
        # Deletions come last, and cannot be undone. Ctrl-C lets them finish.
        assert steps(result)[-1].split(": ")[-1].startswith(("delete", "remove the")), result.text
        if fault == "interrupted":
            assert result.status == success
        else:
            assert (result.status, "Only deletions remain" in result.text) == (4, True)
            world.run(*command, status=success)
        assert world.outline() == goal, result.text
        restore()
    assert undone == set(numbers[: max(3, len(undone))])
    world.run(*command, status=success)
    assert world.outline() == goal


def test_an_undo_that_fails_is_named_and_the_others_still_run(world):
    def lose_host_two(_method):
        if world.two.get("boot-ept"):
            world.offline.add(world.hosts[1])

    before = world.one.files()
    world.after_call = lose_host_two
    result = world.run("install", status=4)
    assert "not undone: two: set Xen's boot option ept=no-ad" in result.text
    assert world.one.files() == before

    world.after_call = lambda _method: None
    world.offline.clear()
    world.run("install")
    assert world.one.services() == world.two.services() == ["vesperd"]


def test_ctrl_c_stops_an_upload_halfway(world, monkeypatch):
    world.ship("vesper-appliance-0.3.0.xva", b"XVA" + bytes(4 << 20))
    command, before, sent = install_a_security_vm(world), world.state(), []

    def update(_progress, done):
        sent.append(done)
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr("vesper_install.console.Progress.update", update)
    world.run(*command, status=130)
    assert sent == [1 << 20]
    assert world.state() == before
    assert not world.db["task"]
