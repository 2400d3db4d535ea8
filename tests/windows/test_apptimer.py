"""vesper-apptimer.exe under Wine, with real windows on Xvfb, and the reader of its logs."""

import copy
import os
import re
import shutil
import subprocess
import time

import pefile
import pytest

from bench.apptimer_log import Block, read_log
from lab.host import LabError
from windows.paths import BUILD

PROGRAMS = BUILD / "meson/tests/bench/apptimer"
TIMER = PROGRAMS / "vesper-apptimer.exe"
# Longer than the 250 ms for which the timer watches a process that seems ready.
LATE_MS = 600
LATE = LATE_MS / 1000
FOR_EVER_MS = 600_000


def restart(wine):
    """Wine's desktop keeps the display, or the lack of one, that it started with."""
    wine.server("--kill")
    wine.server("--wait")
    wine.server("-p60")
    assert wine.run("cmd", "/c", "exit").status == 0


@pytest.fixture(scope="module")
def desktop(wine):
    """The shared prefix, with a display."""
    reader, writer = os.pipe()
    command = ["Xvfb", "-displayfd", str(writer), "-nolisten", "tcp", "-noreset"]
    # Without GLX, Wine does not load a software renderer into each process.
    command += ["-screen", "0", "320x240x24", "-extension", "GLX"]
    with subprocess.Popen(command, pass_fds=[writer]) as server:
        try:
            os.close(writer)
            with os.fdopen(reader) as announced:
                display = announced.readline().strip()
            assert display, "Xvfb did not start"
            shown = copy.copy(wine)
            shown.environment = wine.environment | {"DISPLAY": f":{display}", "LC_ALL": "C.UTF-8"}
            restart(shown)
            yield shown
            restart(wine)
        finally:
            server.terminate()


class Subject:
    """A copy of subject.exe in a folder of its own, whose name no one ANSI code page can spell."""

    def __init__(self, wine, name):
        self.wine = wine
        self.folder = wine.drive / f"Büro - 測定 {name}"
        self.folder.mkdir()
        shutil.copy(PROGRAMS / "subject.exe", self.folder)
        self.path = rf"C:\{self.folder.name}\subject.exe"
        self.log = self.folder / "times.log"

    def time(self, options, steps, *more_steps):
        common = ["--log", rf"C:\{self.folder.name}\times.log", "--runs", "1", "--delay", "0"]
        return self.wine.run(
            TIMER, *common, *options.split(), self.path, *steps.split(), *more_steps
        )

    def seconds(self, *arguments):
        result = self.time(*arguments)
        assert result.status == 0, result.debug
        [block] = read_log(self.log)
        assert block.program == self.path
        return block.seconds

    def notes(self):
        return (self.folder / "notes").read_text("utf-16-le").splitlines()


@pytest.fixture
def subject(desktop, tmp_path):
    return Subject(desktop, tmp_path.name)


# Each subject meets some other condition at once, and the one that was asked for only late.
@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ("--idle", f"show Main busy {LATE_MS}"),
        ("--window", f"hidden Main empty Main idle {LATE_MS} show Main"),
        ("--title übersicht", f"show Splash idle {LATE_MS} show Die-Übersicht-1"),
        ("", f"show Main busy {LATE_MS}"),
        ("", f"idle {LATE_MS} show Main"),
    ],
    ids=["idle", "window", "title", "both-idle-last", "both-window-last"],
)
def test_a_launch_is_timed_until_it_is_ready_and_then_asked_to_close(subject, options, steps):
    [seconds] = subject.seconds(options, steps)
    assert seconds >= LATE
    assert subject.notes()[0] == "closed"


@pytest.mark.parametrize(
    ("options", "steps"), [("--idle", ""), ("--window", f"show Main busy {FOR_EVER_MS}")]
)
def test_only_the_condition_that_was_asked_for_is_needed(subject, options, steps):
    assert len(subject.seconds(f"{options} --grace 0", steps)) == 1


@pytest.mark.parametrize("options", ["--idle", "--window"])
def test_a_launcher_that_exits_is_timed_until_its_child_is_ready(subject, options):
    child = f"busy {LATE_MS} show Main"
    [seconds] = subject.seconds(options, "spawn", child, "idle", "1", "exit", "0")
    assert seconds >= LATE
    assert subject.notes() == ["closed"]


def test_a_child_that_will_not_close_is_gone_before_the_next_launch(subject):
    # While one child lives, the next cannot hold the file, and exits.
    child = "hold lock on-close stay show Main"
    assert len(subject.seconds("--runs 2 --grace 1000", "spawn", child, "exit", "0")) == 2
    assert subject.notes() == ["refused", "refused"]
    assert subject.wine.run(subject.path, "hold", "lock", "exit", "0").status == 0


def test_another_programs_window_is_neither_timed_nor_closed(subject):
    bystander = subprocess.Popen(
        ["wine", subject.path, "show", "Main", "note", "shown"],
        env=subject.wine.environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        deadline = time.monotonic() + 60
        while not (subject.folder / "notes").exists():
            assert time.monotonic() < deadline, "the bystander showed no window"
            time.sleep(0.05)
        [seconds] = subject.seconds("--window", f"busy {LATE_MS} show Main")
        assert seconds >= LATE
        assert subject.notes() == ["shown", "closed"]
        assert bystander.poll() is None
    finally:
        bystander.kill()
        bystander.wait()


def test_a_timeout_is_an_error_that_leaves_no_figure_and_no_process(subject):
    result = subject.time("--title Main --timeout 1000", "hold lock show Other")
    assert result.status == 1
    assert f'{subject.path} showed no window with "Main" in its title within 1000' in result.debug
    assert not subject.log.exists()
    assert subject.wine.run(subject.path, "hold", "lock", "exit", "0").status == 0


def test_a_program_that_dies_as_it_shows_its_window_is_an_error(subject):
    result = subject.time("--window", "show Main busy 10 exit 5")
    assert result.status == 1
    assert "exited with status 0x5" in result.debug
    assert not subject.log.exists()


def test_a_failed_launch_leaves_a_true_header_after_the_earlier_blocks(subject):
    earlier = b"C:\\old.exe - 1 executions\r\n0.5000\r\n"
    subject.log.write_bytes(earlier)
    result = subject.time("--runs 3", "once marker show Main")
    assert result.status == 1
    assert "stopped at launch 2 of 3" in result.debug
    seconds = re.fullmatch(r"launch 1 of 3: (\d+\.\d{4}) s\n", result.output)[1]
    added = f"{subject.path} - 1 executions\r\n{seconds}\r\n"
    assert subject.log.read_bytes() == earlier + added.encode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_log_that_an_editor_saved_is_appended_to(subject, encoding):
    subject.log.write_text("\ufeffC:\\old.exe - 1 executions\r\n0.5000", encoding)
    assert subject.time("--idle --grace 0", "").status == 0
    old, new = read_log(subject.log)
    assert old == Block(r"C:\old.exe", [0.5])
    assert new.program == subject.path


def test_arguments_reach_the_program_unchanged(subject):
    words = ["two words", 'a "quote"', "C:\\a folder\\", '\\"', "", "--runs", "測定"]
    subject.seconds("--idle", "", *(x for word in words for x in ("note", word)), "show", "Main")
    assert subject.notes() == [*words, "closed"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--help", 0, "usage: vesper-apptimer"),
        ("cmd", 2, "give --log FILE"),
        ("--log x.log", 2, "name a program"),
        ("--log", 2, "--log needs a value"),
        ("--log x.log --runs 0 cmd", 2, "--runs needs a whole number from 1"),
        ("--log x.log --delay 1s cmd", 2, "--delay needs a whole number"),
        ("--log x.log --visible cmd", 2, "unknown option --visible"),
        ("--log x.log absent", 1, "cannot find absent"),
        (r"--log C:\absent\x.log cmd", 1, r"cannot open C:\absent\x.log"),
        (r"--log x.log C:\windows\win.ini", 1, r"cannot start C:\windows\win.ini"),
    ],
)
def test_the_command_line_explains_itself(desktop, arguments, status, message):
    result = desktop.run(TIMER, *arguments.split())
    assert result.status == status
    assert message in (result.debug if status else result.output)


def test_the_timer_needs_only_windows_own_libraries():
    image = pefile.PE(TIMER)
    assert image.FILE_HEADER.Machine == pefile.MACHINE_TYPE["IMAGE_FILE_MACHINE_AMD64"]
    libraries = {entry.dll.decode().lower() for entry in image.DIRECTORY_ENTRY_IMPORT}
    assert libraries == {"kernel32.dll", "msvcrt.dll", "user32.dll"}


VIEWER = r"C:\Büro - 3 executions\viewer.exe"
LOG = f"{VIEWER} - 2 executions\n0.5230\n12.1187\n"
BLOCK = Block(VIEWER, [0.523, 12.1187])


def read(tmp_path, data):
    (tmp_path / "times.log").write_bytes(data)
    return read_log(tmp_path / "times.log")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (LOG, "utf-8"),
        (LOG, "utf-8-sig"),
        (LOG.replace("\n", "\r\n"), "utf-8"),
        (LOG.replace("\n", "\r\n"), "utf-16"),
        ("\ufeff" + LOG, "utf-16-be"),
        (LOG.replace("\n", " \n\n"), "utf-8"),
        (LOG.rstrip(), "utf-8"),
        (re.sub(r"(\d)\.", r"\1,", LOG), "utf-8"),
    ],
    ids=["plain", "bom", "crlf", "powershell", "big-endian", "spaced", "unended", "commas"],
)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    assert read(tmp_path, text.encode(encoding)) == [BLOCK]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_joined_logs_keep_their_blocks_apart(tmp_path, encoding):
    parts = [LOG, "b.exe - 1 executions\n1.0000\n", LOG + "\x1a"]
    data = b"".join(part.encode(encoding) for part in parts)
    assert read(tmp_path, data) == [BLOCK, Block("b.exe", [1.0]), BLOCK]


def test_ansi_paths_stay_printable_and_distinct(tmp_path):
    data = (LOG + LOG.replace("ü", "ä")).encode("cp1252")
    assert read(tmp_path, data) == [
        Block(VIEWER.replace("ü", escape), BLOCK.seconds) for escape in (r"\xfc", r"\xe4")
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1: the log is empty"),
        ("\ufeff\r\n", ":1: the log is empty"),
        (LOG + "0.1000\n", ":1: the header counts 2 .* number 3"),
        (LOG + "b.exe - 2 executions\n0.1000\n" + LOG, ":4: the header counts 2 .* number 1"),
        ("b.exe - 0 executions\n", ":1: the header counts 0"),
        ("0.1000\n" + LOG, ":1: a time comes before any"),
        (LOG.replace("0.5230", "0.0000"), ":2: no launch takes 0.0000"),
        *(
            (LOG.replace("12.1187", line), f":3: unknown line '{line}'")
            for line in ("Timed out", "nan", "-0.1000", "523", "1,234.5")
        ),
    ],
)
def test_a_bad_log_is_refused_with_its_line_and_the_cause(tmp_path, text, message):
    with pytest.raises(LabError, match=re.escape(str(tmp_path / "times.log")) + message):
        read(tmp_path, text.encode())


def test_a_missing_log_is_named(tmp_path):
    with pytest.raises(LabError, match=r"absent\.log: cannot read it: No such file"):
        read_log(tmp_path / "absent.log")
