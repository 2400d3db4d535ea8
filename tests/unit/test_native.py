"""Runs each GoogleTest test as a test of pytest's, so that -k selects them too."""

import subprocess

import pytest

from lab.host import ROOT

# Built with ASan and UBSan, each of which ends it at its first report.
BINARY = ROOT / "build/sanitized/tests/unit/unit-tests"


def native_tests():
    listing = subprocess.run(
        [BINARY, "--gtest_list_tests"], capture_output=True, text=True, check=True
    )
    suite = ""
    for line in listing.stdout.splitlines():
        if line.startswith("  "):
            yield suite + line.split()[0]
        else:
            suite = line.split()[0]


@pytest.mark.parametrize("name", native_tests())
def test_native(name):
    done = subprocess.run(
        [BINARY, f"--gtest_filter={name}"], capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "[  PASSED  ] 1 test." in done.stdout
