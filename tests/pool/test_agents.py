"""push-agent."""

import pytest

SETUP = r"msiexec /i D:\vesper-agent.msi /qn"


@pytest.fixture
def installed(world):
    world.run("install", "--host", "one")
    return world


def test_it_gives_the_disc_to_those_that_need_it_and_hears_their_hellos(installed):
    world = installed
    (needy, drive), (linux, other_drive) = world.add_guest("desk"), world.add_guest("web")
    world.one.report({needy: "no_driver", linux: "on"})
    polls = []

    def install_after_a_while(method):
        if method == "host.call_plugin" and not drive["empty"]:
            polls.append(method)
            if len(polls) == 3:
                world.one.report({needy: "on", linux: "on"})

    world.after_call = install_after_a_while
    text = world.run("push-agent", "--all", "--wait", "20").text
    assert text.index(SETUP) < text.index("desk: its agent said hello")
    assert len(polls) == 4
    assert world.contents[drive["VDI"]] == b"ISO 0.3.0"
    assert other_drive["empty"]

    world.run("push-agent", "--all", "--detach")
    assert drive["empty"]


def test_a_security_vm_is_heard_through_xenstore(world):
    world.two.allow_security_vm()
    world.run("install", "--host", "two")
    uuid, drive = world.add_guest("desk", host=1)
    domid = world.db["VM"][world.appliances()[0]]["domid"]
    key = f"xenstore/local/domain/{domid}/data/vesper/{uuid}"
    world.two.set(key, "no_driver")
    world.after_call = lambda method: method == "VBD.insert" and world.two.set(key, "on")
    assert "said hello" in world.run("push-agent", "--all", "--wait", "20").text
    assert not drive["empty"]


def test_without_a_hello_it_prints_the_step_that_remains(installed):
    uuid, _ = installed.add_guest("desk")
    installed.one.report({uuid: "off"}, reason="no profile for its kernel")
    last = installed.run("push-agent", "--vm", uuid, "--wait", "0.02", status=3).text
    assert f"To do: desk: run `{SETUP}`" in last
    assert last.endswith("no profile for its kernel\n")


def test_someone_elses_disc_is_ejected_only_when_asked(installed):
    _, drive = installed.add_guest("desk", disc="office.iso")
    before, push = installed.state(), ("push-agent", "--vm", "desk", "--wait", "0")
    assert "holds office.iso" in installed.run(*push, status=3).text
    installed.run(*push, "--detach")
    assert installed.state() == before
    assert "desk: eject office.iso" in installed.run(*push, "--eject", status=3).text
    assert installed.contents[drive["VDI"]] == b"ISO 0.3.0"


def test_reinstall_swaps_in_the_new_disc_and_trusts_no_earlier_hello(installed):
    uuid, drive = installed.add_guest("desk")
    installed.run("push-agent", "--vm", "desk", "--wait", "0", status=3)
    installed.one.report({uuid: "on"})
    installed.run("upgrade")
    assert "Nothing to change" in installed.run("push-agent", "--vm", "desk").text
    assert SETUP in installed.run("push-agent", "--vm", "desk", "--reinstall", status=3).text
    assert installed.contents[drive["VDI"]] == b"ISO 0.4.0"


def test_a_shared_library_gets_one_copy_which_outlasts_one_hosts_uninstall(world):
    world.run("install")
    (_, first), (_, second) = world.add_guest("a"), world.add_guest("b", host=1)
    world.run("push-agent", "--vm=a", "--vm=b", "--iso-sr=library", "--wait=0", status=3)
    assert [first["VDI"]] == [second["VDI"]] == world.where("VDI", SR=world.library)
    world.run("uninstall", "--host", "one")
    assert not second["empty"]
    world.run("uninstall")
    assert not world.db["VDI"]


def test_each_guest_that_cannot_take_it_is_told_why(installed):
    installed.add_vm("asleep")
    installed.add_vm("driveless", installed.hosts[0])
    installed.add_guest("elsewhere", host=1)
    before = installed.state()
    text = installed.run(
        "push-agent", "--vm=asleep", "--vm=driveless", "--vm=elsewhere", status=3
    ).text
    assert "asleep: not running" in text
    assert "driveless: it has no CD drive" in text
    assert "two: Vesper is not on it" in text
    assert installed.state() == before


def test_a_name_must_mean_one_guest(world):
    uuids = [world.add_guest("twin")[0] for _ in range(2)]
    text = world.run("push-agent", "--vm", "twin", status=1).text
    assert all(uuid in text for uuid in uuids)
    assert "no guest called" in world.run("push-agent", "--vm=Control domain on one", status=1).text


def test_names_from_the_pool_cannot_act_on_the_terminal(installed):
    uuid, _ = installed.add_guest("desk\x9b2J\nDone.\u202e")
    installed.one.report({uuid: "off"}, reason="\x1b[2J")
    text = installed.run("push-agent", "--vm", uuid, "--wait", "0", status=3).text
    assert r"desk\x9b2J\nDone.\u202e: insert" in text
    assert all(line.isprintable() for line in text.split("\n"))
