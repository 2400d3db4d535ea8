"""Real applications, under the shipped policies."""

import json
import subprocess

import pytest

from cli.helpers import examples
from lab import daemon, desktop
from lab.host import BUILD, ROOT
from lab.machine import power_on_model
from scenarios.harness import kernel_complaints, long, protected

POLICY = """\
version: 1
include: [linux-desktop, linux-servers]
apps:
  - name: programs
    path:
      [/usr/bin/git, /usr/bin/grep, /usr/bin/php, /usr/bin/python3, /usr/bin/gojq, /usr/bin/sqlite3,
       /usr/bin/ssh]
  - {name: luajit, path: /usr/bin/luajit, jit: engine}
"""
PATIENCE = 2400
PAGE = ["RESULT 494508472 1249975000 300"]
RESULTS = {
    "chromium": PAGE,
    "firefox": PAGE,
    "thunderbird": ["RESULT Café 1,Café 2,Café 3,Café 4,Café 5"],
    "libreoffice": ["\ufeffMinutes", "    1. First", "    2. Second", "50,2500,42925"],
    "mupdf": ["38480"],
    "servers": [
        *("matched", "cut", "reloaded", "page", "logged in"),
        *("OK", "7", "Background saving started", "dump.rdb"),
    ],
    "programs": ["f:hello", "one", "hello", "cut", "fiber", *"3456789", "5000050000"],
}
APPS = {
    "thunderbird": {"thunderbird-linux"},
    "libreoffice": {"libreoffice"},
    "mupdf": {"mupdf"},
    "servers": {"nginx", "php-fpm", "apache", "sshd", "redis"},
    "programs": {"programs", "luajit"},
}
# Each one's program, and what marks the processes that run its pages.
BROWSERS = {
    "chromium": ("/usr/lib/chromium/chromium", "type=renderer"),
    "firefox": ("/usr/lib/firefox-esr/firefox-esr", "isForBrowser"),
}
ATTACKS = ("heap", "stack", "shell", "library")


@pytest.fixture
def lab():
    with power_on_model(desktop.model()) as lab:
        daemon.install(lab)
        built = BUILD / "tests/guests/linux"
        jobs = {f"/work/{file.name}": file for file in (ROOT / "tests/guests/desktop").iterdir()}
        inside = {"/usr/lib/inside.so": built / "inside.so"}
        lab.guest.put(jobs | inside | {"/work/payload.so": built / "payload.so"})
        yield lab
        assert kernel_complaints(lab) == []


def run_job(lab, name, environment=""):
    script = f"{environment} /work/{name}.sh"
    script = script if name == "servers" else desktop.as_user(script)
    result = lab.guest.run(script, timeout=PATIENCE)
    print(result.stderr.decode(errors="replace"))
    return result.text.splitlines()


def browse(lab, name):
    return run_job(lab, name, f"LD_PRELOAD=/usr/lib/inside.so INSIDE={BROWSERS[name][0]}")


def attack(lab):
    script = "touch /tmp/attack; until cat /tmp/attacked 2> /dev/null; do sleep 0.2; done"
    return lab.guest.check(script, timeout=PATIENCE).splitlines()


def has_sandbox(lab, name):
    """Whether a seccomp filter confines a process that runs pages."""
    pattern = f"[{BROWSERS[name][1][0]}]{BROWSERS[name][1][1:]}"  # It must not find this script.
    script = (
        f"for one in $(grep -l '{pattern}' /proc/[0-9]*/cmdline); do cat ${{one%/*}}/status; done"
    )
    return "Seccomp:\t2" in lab.guest.run(script).text


@pytest.mark.parametrize("name", ["chromium", long("firefox")])
def test_a_browser_works_and_an_exploit_inside_it_does_not(lab, name):
    with protected(lab, True, POLICY) as guest:
        assert (browse(lab, name), guest.vesperd.new_alerts()) == (RESULTS[name], [])
        assert has_sandbox(lab, name)
        assert attack(lab) == [f"{one}: no effect" for one in ATTACKS]
        alerts = guest.vesperd.new_alerts()
        assert [(a["rule"]["category"], a["vesper"]["target"]["memory"]) for a in alerts] == [
            ("exploit", "private_memory"),
            ("exploit", "stack"),
            ("children", "any"),
            ("libraries", "module_code"),
        ]
        assert {(a["event"]["action"], a["user"]["id"]) for a in alerts} == {("blocked", "1000")}


@pytest.mark.long
@pytest.mark.parametrize("name", BROWSERS)
def test_unprotected_a_browser_gives_the_same_and_each_attack_works(lab, name):
    assert browse(lab, name) == RESULTS[name]
    assert attack(lab) == [f"{one}: effect" for one in ATTACKS]


@pytest.mark.long
@pytest.mark.parametrize("name", APPS)
def test_it_gives_the_same_as_unprotected_and_no_alert(lab, name):
    with protected(lab, True, POLICY) as guest:
        assert (run_job(lab, name), guest.vesperd.new_alerts()) == (RESULTS[name], [])
        assert guest.vesperd.counters()["processes_protected"] >= len(APPS[name])
    lab.guest.run(desktop.as_user("kill -9 -1"))
    lab.guest.check("rm -f /tmp/job.log")
    assert run_job(lab, name) == RESULTS[name]


@pytest.mark.long
def test_the_readmes_command_runs_chromium_protected(tmp_path):
    (command,) = (block for block in examples("README.md", "sh") if "chromium" in block)
    command = command.replace("--out results", f"--out {tmp_path}")
    done = subprocess.run(command, shell=True, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "<body>42</body>" in done.stdout
    counters = json.loads((tmp_path / "counters.json").read_text())
    assert (counters["processes_protected"] > 5, counters["alerts"]) == (True, 0)
