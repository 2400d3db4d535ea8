"""Where the sources and the built files are."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
DRIVER_SOURCE = ROOT / "agent-driver/windows"
KIT_SOURCE = ROOT / "tests/guests/windows"
KIT = BUILD / "meson/tests/guests/windows/vesper-kit"
TEST_PROGRAMS = BUILD / "meson/tests/windows"
