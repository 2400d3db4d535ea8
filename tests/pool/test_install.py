"""check, install, upgrade and uninstall, as an operator sees them."""

import copy

import pytest

from pool.world import make_rpm
from vesper_install import boot


def test_each_host_gets_the_mode_that_it_allows(world):
    world.two.allow_security_vm()
    before = world.state()
    assert "two: import vesper-appliance" in world.run("install", "--dry-run").text
    assert world.state() == before
    world.run("install")
    assert (world.one.services(), world.two.services()) == (["vesperd"], ["vesper-link"])

    (ref,) = world.appliances()
    vm = world.db["VM"][ref]
    assert vm["resident_on"] == vm["affinity"] == world.hosts[1]
    assert {"pool_migrate", "migrate_send"} <= vm["blocked_operations"].keys()
    assert world.two.files()["etc/default/vesper-link"].decode() == (
        f"VESPER_APPLIANCE={vm['uuid']}\n"
    )
    system = world.disk(ref, "0")
    assert world.contents[system] == b"XVA 0.3.0"
    assert world.db["SR"][world.db["VDI"][system]["SR"]]["name_label"] == "local two"
    assert [vif["network"] for vif in world.db["VIF"].values()] == list(world.db["network"])
    assert "two: vesper 0.3.0-1, for a security VM" in world.run("check").text


def test_flask_without_vespers_policy_means_dom0(world):
    world.one.allow_security_vm()
    world.one.set("flask-policy", "")
    before = world.state()
    assert "use --mode dom0" in world.run("install", "--mode", "vm", status=1).text
    assert world.state() == before
    assert "its policy lacks Vesper's type" in world.run("install", "--host", "one").text
    assert (world.one.services(), world.two.services()) == (["vesperd"], [])


def test_a_host_never_gets_both_modes(world):
    world.one.allow_security_vm()
    world.run("install", "--host", "one", "--mode", "dom0")
    assert "Nothing to change" in world.run("install", "--host", "one").text
    refused = world.run("install", "--host", "one", "--mode", "vm", status=1)
    assert "`uninstall` first" in refused.text


def test_a_reboot_is_left_to_the_operator(world):
    world.one.set("running", "watchdog")
    world.one.set("boot-ept", "ept=no-exec-sp,ad")
    assert "one: it will need a reboot" in world.run("check").text
    for command in ("install", "check"):
        text = world.run(command, status=3).text
        assert "To do: one: reboot it" in text
        assert "two: reboot" not in text
    assert world.one.get("boot-altp2m") == "altp2m=1"
    assert world.one.get("boot-ept") == "ept=no-exec-sp,no-ad"


@pytest.mark.parametrize(
    ("options", "altp2m", "ept"),
    [
        ("", False, False),
        ("altp2m ept=ad=0", True, True),
        ("altp2m=1 no-altp2m ept=no-ad ept=pml", False, True),
        ("altp2m=off ept=no-ad,ad", False, False),
    ],
)
def test_boot_options_are_read_as_xen_reads_them(options, altp2m, ept):
    assert (boot.suits("altp2m", options), boot.suits("ept", options)) == (altp2m, ept)


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"cpu_info": {"vendor": "AuthenticAMD"}}, "not Intel's"),
        ({"capabilities": ["xen-3.0-x86_64"]}, "turn VT-x on"),
        ({"software_version": {"xen": "4.13.5-9.44"}}, "older than 4.17"),
        ({"software_version": {"xen": "4.20.1"}}, "from Xen 4.19"),
    ],
)
def test_an_unfit_host_stops_everything_before_any_change(world, fields, says):
    world.db["host"][world.hosts[1]].update(fields)
    assert says in world.run("check", status=3).text
    result = world.run("install", status=1)
    assert says in result.text
    assert "[1]" not in result.text


def test_check_goes_on_past_a_host_that_is_down_and_install_repairs(world):
    world.run("install")
    world.offline.add(world.hosts[0])
    world.two.set("active-vesperd", "")
    text = world.run("check", status=3).text
    assert "one: host.call_plugin failed with HOST_OFFLINE" in text
    assert "two: vesperd is stopped" in text
    world.run("install", "--host", "two")
    assert world.two.services() == ["vesperd"]


def test_a_pool_that_starts_no_vms_at_boot_is_told_and_not_changed(world):
    world.one.allow_security_vm()
    world.db["pool"][world.pool]["other_config"] = {}
    assert "auto_poweron=true" in world.run("install", "--host", "one", status=3).text
    assert world.db["pool"][world.pool]["other_config"] == {}


@pytest.mark.parametrize("version", ["0.4.0", "0.3.0"], ids=["newer", "rebuilt"])
def test_an_upgrade_that_crashes_goes_back_to_the_earlier_rpm(world, version):
    world.run("install", "--host", "one")
    before = world.state()
    bad = make_rpm(world.folder / "bad.rpm", version, "crashes")
    assert "vesperd did not stay up" in world.run("upgrade", "--rpm", bad, status=1).text
    assert world.state() == before


def test_an_upgrade_keeps_only_the_new_rpm_and_installs_nowhere_new(world):
    assert "use `install`" in world.run("upgrade", status=1).text
    world.run("install", "--host", "one")
    new = world.folder / "0.4.0.rpm"
    assert "use `upgrade`" in world.run("install", "--rpm", new, status=1).text
    world.run("upgrade")
    assert world.one.get("package").startswith("0.4.0")
    assert not world.two.get("package")
    kept = [content for name, content in world.one.files().items() if name.endswith(".rpm")]
    assert kept == [new.read_bytes()]


def test_an_upgrade_needs_something_to_go_back_to(world):
    world.run("install", "--host", "one")
    next(world.one.root.rglob("*.rpm")).unlink()
    assert "--previous-rpm" in world.run("upgrade", status=1).text
    bad = make_rpm(world.folder / "bad.rpm", "0.4.0", "crashes")
    world.run("upgrade", "--rpm", bad, "--previous-rpm", world.folder / "0.3.0.rpm", status=1)
    assert world.one.get("package").startswith("0.3.0")
    assert world.one.services() == ["vesperd"]


def test_an_upgrade_leaves_a_stopped_service_stopped(world):
    world.run("install", "--host", "one")
    world.one.set("active-vesperd", "")
    world.one.set("enabled-vesperd", "")
    assert "turned off there" in world.run("upgrade", status=3).text
    assert world.one.services() == []


def test_the_data_disk_survives_until_purged(world):
    world.one.allow_security_vm()
    other = world.add("network", name_label="monitoring")
    world.run("install", "--host", "one", "--sr", "shared", "--network", "monitoring")
    data = world.disk(*world.appliances(), "1")
    assert world.db["SR"][world.db["VDI"][data]["SR"]]["name_label"] == "shared"
    (mac,) = (vif["MAC"] for vif in world.db["VIF"].values())

    world.run("upgrade")
    (vm,) = world.appliances()
    assert world.contents == {data: b"blank", world.disk(vm, "0"): b"XVA 0.4.0"}
    assert world.disk(vm, "1") == data
    assert [(vif["MAC"], vif["network"]) for vif in world.db["VIF"].values()] == [(mac, other)]

    # As after going back to a snapshot.
    world.db["VDI"][data]["uuid"] = "a-copy"
    world.run("uninstall")
    assert list(world.db["VDI"]) == [data]
    world.run("install", "--host", "one")
    assert world.disk(*world.appliances(), "1") == data
    world.run("uninstall", "--purge")
    assert not world.db["VDI"]


@pytest.mark.parametrize(
    ("image", "says"),
    [
        (b"XVA panics", "did not stay up"),
        (b"XVA is mute", "vesperd did not start"),
        (b"junk", "IMPORT_ERROR_GENERIC"),
    ],
)
def test_a_bad_image_leaves_the_earlier_security_vm_running(world, image, says):
    world.one.allow_security_vm()
    world.run("install", "--host", "one")
    before = world.state()
    world.ship("vesper-appliance-0.4.0.xva", image)
    assert says in world.run("upgrade", status=1).text
    assert world.state() == before


def test_uninstall_spares_a_clone_of_the_security_vm(world):
    world.one.allow_security_vm()
    world.run("install", "--host", "one")
    marks = copy.copy(world.db["VM"][world.appliances()[0]]["other_config"])
    clone = world.add_vm("vesper-appliance", other_config=marks)
    world.run("uninstall")
    assert world.appliances() == [clone]


def test_uninstall_leaves_the_pool_as_it_was_found(world):
    world.one.set("boot-ept", "ept=no-exec-sp")
    world.two.set("boot-altp2m", "altp2m=on")
    world.one.write("etc/vesper/policy.yaml", "version: 1\n")
    world.add_guest("desk")
    before = world.state()
    world.run("install")
    world.run("push-agent", "--vm", "desk", "--wait", "0", status=3)
    assert "desk: eject the agent's disc" in world.run("uninstall").text
    assert world.state() == before
    world.run("uninstall", "--purge")
    assert "etc/vesper/policy.yaml" not in world.one.files()


def test_uninstall_keeps_a_boot_option_that_someone_has_changed(world):
    world.run("install", "--host", "one")
    world.one.set("boot-ept", "ept=no-ad,no-exec-sp")
    world.run("uninstall")
    assert (world.one.get("boot-ept"), world.one.get("boot-altp2m")) == ("ept=no-ad,no-exec-sp", "")
