"""Alert files and profiles as crashes, full disks and other tools leave them."""

import gzip
import json
import lzma

import pytest

from cli.helpers import alert, save
from lab.host import ROOT
from windows.cli import vesper

PROFILE = (ROOT / "tests/stored/linux-0.3.0.json").read_text()
ALERTS = [alert("a", f"/{name}", "execute", {"memory": "stack"}) for name in "abc"]
ONE, TWO, THREE = (json.dumps(one) + "\n" for one in ALERTS)
DEEP = "[" * 200_000 + "]" * 200_000
FILES = {
    "nuls": (ONE + "\0" * 512 + TWO + THREE, "abc", True),
    "many-nuls": (ONE + "\0" * (3 << 20) + TWO + THREE + "\0" * 9, "abc", True),
    "torn-then-nuls": (ONE[:50] + "\0" * 4096 + TWO, "b", True),
    "joined": (ONE[:50] + TWO + THREE, "bc", True),
    "long-line": (ONE + "x" * (3 << 20) + "\n" + TWO, "ab", True),
    "deep": (f'{{"x":{DEEP},{ONE[1:]}{TWO}', "b", True),
    "only-deep": (f'{ONE[:-2]},"x":{DEEP}}}\n', "", True),
    "wide": (ONE[:-2] + "".join(f',"{n:x}":0' for n in range(100_000)) + "}\n", "a", False),
}


@pytest.mark.parametrize("name", FILES)
def test_every_whole_alert_is_read_and_damage_is_told(tmp_path, name):
    text, kept, damaged = FILES[name]
    (tmp_path / "alerts").write_text(text)
    done = vesper("alerts", "--json", "--alerts", tmp_path / "alerts")
    assert done.returncode == 0, done.stderr
    assert (
        "".join(json.loads(line)["process"]["executable"][1] for line in done.stdout.splitlines())
        == kept
    )
    assert ("left out" in done.stderr) == damaged
    explained = vesper("explain", "--alerts", tmp_path / "alerts", ALERTS[0]["event"]["id"])
    assert explained.returncode == (0 if "a" in kept else 1)


def test_endless_nuls_are_refused():
    done = vesper("alerts", "--alerts", "/dev/zero")
    assert (done.returncode, "not a file of alerts" in done.stderr) == (1, True)


def test_policy_test_says_what_it_could_not_try(tmp_path):
    notice = {key: ALERTS[0][key] for key in ("@timestamp", "message", "host")}
    (tmp_path / "policy.yaml").write_text("version: 1\napps: []\n")
    for action, details in (("folded", {"count": 9, "unrecorded": 4}), ("dropped", {"count": 4})):
        file = save(tmp_path, [{**notice, "event": {"action": action}, "vesper": details}])
        done = vesper("policy", "test", "--alerts", file, tmp_path / "policy.yaml")
        assert (done.returncode, "4 more operations left no alert" in done.stdout) == (3, True)


USABLE = {
    "as-the-last-release-stored-it": PROFILE.encode(),
    "gzip": gzip.compress(PROFILE.encode()),
    "xz-under-any-name": lzma.compress(PROFILE.encode()),
    "older-dwarf2json": PROFILE.replace('"mm_context_t"', '"unnamed_3e1f"').encode(),
}
REFUSED = {
    "truncated, damaged or not gzip": lambda: USABLE["gzip"][:-20],
    "no types": lambda: json.dumps(
        json.loads(PROFILE) | {"base_types": {}, "user_types": {}}
    ).encode(),
    "nested more than 64 deep": lambda: gzip.compress(b"[" * (200 << 20), 1),
    "values, which no ISF has": lambda: gzip.compress(b"[" + b"0," * (100 << 20), 1),
    "limit of 256 MiB": lambda: gzip.compress(bytes(257 << 20), 1),
}


@pytest.mark.parametrize("form", USABLE)
def test_a_profile_is_read_and_imported_in_each_form(tmp_path, form):
    (tmp_path / "given").write_bytes(USABLE[form])
    assert vesper("profile", "import", tmp_path / "given", "--out", tmp_path / "kept").stderr == ""
    assert "is usable" in vesper("profile", "check", tmp_path / "kept").stdout


@pytest.mark.parametrize("cause", REFUSED)
def test_a_profile_is_refused_for_its_true_cause(tmp_path, cause):
    (tmp_path / "given").write_bytes(REFUSED[cause]())
    done = vesper("profile", "check", tmp_path / "given")
    assert (done.returncode, f"{tmp_path}/given: " in done.stderr, cause in done.stderr) == (
        1,
        True,
        True,
    )
