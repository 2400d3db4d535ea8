"""What an analyst is told, and what `vesper` makes of it."""

import json

from cli.helpers import check_ecs, save
from lab import daemon
from scenarios.harness import POLICY, protected
from windows.cli import vesper

AS_USER = "busybox start-stop-daemon -S -c 1000:1000 -p /none -x"
SECRETS = "--password hunter2 https://ann:hunter3@example.org/"


def test_an_alert_says_who_how_and_from_where(lab):
    lab.dom0.check(
        "guest=/local/domain/$(xl domid guest)\n"
        "xenstore write $guest/attr/vif/0/ipv4/0 192.0.2.7 $guest/attr/vif/0/ipv4/1 'not one' "
        "$guest/attr/vif/0/ipv6/0 2001:db8::7"
    )
    lab.guest.check("echo ann:x:1000:1000::/:/bin/sh >> /etc/passwd")
    with protected(lab, True) as guest:
        outcome = guest.run(f"echo $$; {AS_USER} /work/block/standin -- exploit heap {SECRETS}; :")
        (alert,) = outcome.alerts
        check_ecs(alert)
        assert alert["user"] == {"id": "1000", "name": "ann"}
        masked = "/work/block/standin exploit heap --password *** https://ann:***@example.org/"
        assert alert["process"]["command_line"] == masked
        parent = {"pid": int(outcome.lines[0]), "name": "dash", "executable": "/usr/bin/dash"}
        assert alert["process"]["parent"] == parent
        assert alert["event"]["severity"] == 8
        assert alert["dll"] == {"name": "standin", "path": "/work/block/standin"}
        assert alert["host"]["ip"] == ["192.0.2.7", "2001:db8::7"]
        assert alert["vesper"]["callers"][0].startswith("/work/block/standin+0x")

        (child,) = guest.run(
            f"SECRET=hunter4 confined/standin children exec /bin/echo {SECRETS}"
        ).alerts
        check_ecs(child)
        assert child["vesper"]["target"]["command_line"].startswith("/bin/echo --password ***")
        assert "hunter" not in json.dumps([alert, child])

    command = f"{daemon.COMMAND} --command-lines none"
    with daemon.protect(lab, POLICY, True, command) as vesperd:
        lab.guest.check("/work/block/standin exploit heap")
        assert "command_line" not in vesperd.new_alerts()[0]["process"]


def test_a_code_generator_is_told_from_an_exploit(guest, tmp_path):
    def advice(command):
        (alert,) = guest.run(command).alerts
        options = (alert["event"]["id"], "--alerts", save(tmp_path, [alert]))
        return vesper("explain", *options).stdout, vesper("exception", "suggest", *options).stdout

    guest.run("cp /usr/bin/luajit block")
    for text in advice("block/luajit -e 'for i = 1, 1e4 do end'"):
        assert "jit: engine" in text
        assert "expires" not in text
        assert "engines:" not in text
    for text in advice("block/standin jit by-library"):
        assert "engines: ['/work/generator.so']" in text
    explained, suggested = advice("block/standin exploit heap")
    assert "This memory is the heap" in explained
    assert "jit:" not in explained + suggested
