"""./dev's commands, and the lab's own promises."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from cli.helpers import examples
from lab.host import BUILD, CACHE, ROOT, LabError
from lab.machine import power_on
from scenarios.harness import long

STANDIN = BUILD / "tests/guests/linux/standin"


def dev(*arguments, cwd=ROOT, script=""):
    return subprocess.run(
        [ROOT / "dev", *arguments],
        capture_output=True,
        text=True,
        cwd=cwd,
        input=script,
        timeout=3000,
    )


@pytest.mark.long  # CI starts with it, and it checks its own results.
def test_the_demo():
    done = dev("demo")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("TOOK EFFECT") == done.stdout.count(": stopped") == 3
    assert re.findall(r"alert (T[\d.]+): blocked", done.stdout) == ["T1203", "T1055", "T1056.004"]
    row = next(line for line in done.stdout.splitlines() if "python3" in line).split("|")
    off, on = (int(cell.replace(",", "")) for cell in row[2:4])
    assert 0 < on < off


@pytest.mark.parametrize("agent", ["on", long("off")])
def test_lab_run_with_the_readmes_policy(tmp_path, agent):
    policy = re.search(r"```yaml\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    (tmp_path / "apps.yaml").write_text(policy)
    including = "version: 1\ninclude: [browsers, apps.yaml]\n"
    (tmp_path / "my policy.yaml").write_text(including if agent == "on" else policy)
    (tmp_path / "app").write_bytes(STANDIN.read_bytes())
    (tmp_path / "app").chmod(0o755)
    # xorriso's libraries are not in the guest.
    script = "./xorriso -version 2>&1 | grep -c 'xorriso version'; ./app exploit heap; exit 3"
    done = dev(
        *("lab", "run", "--policy", "my policy.yaml", "--out", "out", "--agent", agent),
        *("--copy", "app", "--copy", "/usr/bin/xorriso", "--", "sh", "-c", script),
        cwd=tmp_path,
    )
    assert done.returncode == 3, done.stderr
    assert (tmp_path / "out/stdout").read_text() == done.stdout == "1\nno effect\nsignal 11\n"
    (alert,) = map(json.loads, (tmp_path / "out/alerts.jsonl").read_text().splitlines())
    assert alert["process"]["executable"] == "/work/app"
    counters = json.loads((tmp_path / "out/counters.json").read_text())
    assert counters["appliance_events"] > 0
    assert (counters["agent_filtered"] > 0) == (agent == "on")


@pytest.mark.parametrize("mebibytes", [70, long(1024)])
def test_lab_run_without_a_policy_is_unprotected_and_takes_a_large_file(tmp_path, mebibytes):
    with (tmp_path / "large").open("wb") as file:
        for number in range(mebibytes):
            file.write(f"{number:15}\n".encode() * 65536)
    script = "./standin exploit heap; wc -c < large; tail -c 5 large"
    copies = ("--copy", "large", "--copy", STANDIN)
    done = dev("lab", "run", "--out", "out", *copies, "--", "sh", "-c", script, cwd=tmp_path)
    assert done.stdout.split() == ["effect", str(mebibytes << 20), str(mebibytes - 1)], done.stderr
    assert (tmp_path / "out/alerts.jsonl").read_text() == ""
    assert "vesperd" not in (tmp_path / "out/console.log").read_text()
    os.truncate(tmp_path / "large", (1 << 30) + 1)
    refused = dev("lab", "run", "--out", "out", *copies, "true", cwd=tmp_path)
    assert (refused.returncode, "limit of 1 GiB" in refused.stderr) == (125, True)


def test_lab_shell_runs_the_example_in_the_docs():
    (script,) = (block for block in examples("docs/lab.md", "sh") if "dom0 " in block)
    more = "timeout 3 guest sleep 1000; echo $?; guest printf '[%s]' 'a b'; guest 'exit 7'\n"
    done = dev("lab", "shell", script=script + more)
    assert done.returncode == 7, done.stderr
    assert re.search(r"\nguest +protected +on +enforce (?s:.*)blocked /usr/bin/luajit", done.stdout)
    assert done.stdout.endswith("124\n[a b]")


def test_lab_run_refuses_a_bad_policy_before_it_boots(tmp_path):
    (tmp_path / "p.yaml").write_text("version: 1\naps: []\n")
    done = dev("lab", "run", "--policy", "p.yaml", "--out", "out", "--", "true", cwd=tmp_path)
    assert done.returncode == 125
    assert 'p.yaml:2: unknown key "aps"; did you mean "apps"?' in done.stderr


def test_a_hang_is_a_failure_that_shows_the_consoles():
    with power_on() as lab, pytest.raises(LabError, match=r"(?s)hung for 5 s.*guest: last words"):
        lab.guest.run("echo last words > /dev/console; sleep 100000", timeout=5)


def test_a_guest_that_crashes_is_a_failure_at_once():
    with power_on() as lab, pytest.raises(LabError, match="the lab crashed: Kernel panic"):
        lab.guest.run("echo c > /proc/sysrq-trigger")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except FileNotFoundError:
        return False


def test_a_lab_that_is_killed_leaves_no_process_and_its_files_are_cleared(tmp_path):
    (tmp_path / "p.yaml").write_text("version: 1\napps: []\n")
    command = [ROOT / "dev", "lab", "run", "--policy", "p.yaml", "--out", "out", "sleep", "100000"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        said = b""
        while b"running the command" not in said:
            more = process.stderr.read1()
            assert more, said
            said += more
        (emulator,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        folder = Path(f"/proc/{emulator}/cwd").resolve()
        process.send_signal(signal.SIGKILL)
    for _ in range(100):
        time.sleep(0.05 * is_running(emulator))
    assert not is_running(emulator)
    assert folder.parent == CACHE
    with power_on():
        assert not folder.exists()
