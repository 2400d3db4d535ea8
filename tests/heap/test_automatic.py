"""Checkpoints of unmodified programs, asked for in their environment."""

import re

from heap.helpers import LIBRARY, PROGRAMS, chains, links, output, rebuilt, run, tool

PRELUDE = """
import glob, os, signal, threading, time
def wait_for(number):
    deadline = time.monotonic() + 30
    while not glob.glob(f"{home}/chains/*-{os.getpid()}-*/{number:08}.vcp"):
        assert time.monotonic() < deadline
        time.sleep(0.005)
home = os.getcwd()
"""


def python(folder, script, **settings):
    settings = {"VESPER_CHECKPOINT_DIR": "chains", "PYTHONMALLOC": "malloc", **settings}
    command = ("/usr/bin/python3", "-S", "-c", PRELUDE + script)
    return run(folder, *command, preload=[LIBRARY], **settings)


def heap(chain, *number):
    return b"".join(rebuilt(chain, *number).values())


def test_a_signal_takes_one_in_a_program_that_closes_everything_and_moves(tmp_path):
    script = """
note = bytearray(b"FIRST NOTE".lower())
for number in (1, 2):
    os.kill(os.getpid(), signal.SIGUSR2)
    wait_for(number)
    assert len(os.listdir("/proc/self/fd")) == 4
    os.closerange(3, 1000)
    os.chdir("/")
    note[0] = ord("w")
"""
    result = python(tmp_path, script, VESPER_CHECKPOINT_SIGNAL="USR2")
    assert (result.returncode, result.stderr) == (0, "")
    [chain] = chains(tmp_path)
    assert links(chain) == [1, 2, 3]  # The last is at exit.
    assert [b"wirst note" in heap(chain, number) for number in (1, 2)] == [False, True]


def test_each_is_of_one_instant_while_a_thread_runs(tmp_path):
    # The front of the buffer is at most a step ahead of its back, which is megabytes away. The
    # thread allocates nothing, so the heap's lock does not hold it up.
    script = """
import itertools
both = bytearray(8 << 20)
both[:6], both[-7:-1] = b"FRONT:".lower(), b"BACKS:".lower()
def count():
    for step in itertools.cycle(range(256)):
        both[6] = step
        both[-1] = step
        time.sleep(0.0001)
threading.Thread(target=count, daemon=True).start()
wait_for(len(glob.glob("chains/*/*.vcp")) + 5)
os._exit(0)
"""
    assert python(tmp_path, script, VESPER_CHECKPOINT_INTERVAL="20ms").returncode == 0
    [chain] = chains(tmp_path)
    fronts = set()
    for number in links(chain)[-4:]:
        image = heap(chain, number)
        last = image.index(bytes(4096) + b"backs:") + 4096 + 6
        first = last + 1 - (8 << 20)
        assert image[first : first + 6] == b"front:"
        front, back = image[first + 6], image[last]
        assert (front - back) % 256 in (0, 1)
        fronts.add(front)
    assert len(fronts) > 1


def test_a_forked_child_has_a_chain_of_its_own(tmp_path):
    script = """
child = os.fork()
note = ("I AM THE " + ("PARENT" if child else "CHILD")).lower()
os.kill(os.getpid(), signal.SIGUSR1)
wait_for(1)
if child:
    assert os.wait() == (child, 0)
"""
    assert python(tmp_path, script, VESPER_CHECKPOINT_SIGNAL="SIGUSR1").returncode == 0
    notes = [set(re.findall(rb"i am the (\w+)", heap(chain, 1))) for chain in chains(tmp_path)]
    assert sorted(notes, key=sorted) == [{b"child"}, {b"parent"}]


def test_a_folder_that_cannot_be_made_is_reported_once_and_the_program_goes_on(tmp_path):
    settings = {"VESPER_CHECKPOINT_DIR": "no/such", "VESPER_CHECKPOINT_INTERVAL": "5ms"}
    result = python(tmp_path, "time.sleep(0.05); print('done')", **settings)
    assert (result.returncode, result.stdout) == (0, "done\n")
    assert result.stderr == (
        f"vesper-heap: cannot write a checkpoint in {tmp_path}/no/such: No such file or directory\n"
    )


def test_a_program_that_ends_with_its_last_thread_still_ends_and_flushes(tmp_path):
    command = (PROGRAMS / "heap-corners", "end-first-thread")
    assert output(tmp_path, *command, VESPER_CHECKPOINT_DIR="chains") == ["passed"]
    assert tool("verify", *chains(tmp_path)).returncode == 0
