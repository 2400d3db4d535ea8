"""Writing chains, with a fake log. tests/scenarios/test_checkpoints.py has the real one."""

import errno
import json
import signal
import stat

import pytest

from heap.helpers import (
    FAKE_LOG,
    FAULTS,
    MODES,
    PROGRAMS,
    assert_rebuilds,
    chains,
    links,
    output,
    rebuilt,
    regions,
    run,
)

CHURN = (PROGRAMS / "heap-churn", "chains")
CORNERS = PROGRAMS / "heap-corners"


def churn(folder, *words, **settings):
    return output(folder, *CHURN, *words, preload=[FAKE_LOG], **settings)


def workload(folder, mode, *steps):
    command = (PROGRAMS / "heap-workload", "chains", 128, *steps)
    return list(map(json.loads, output(folder, *command, preload=[FAKE_LOG], VESPER_HEAP=mode)))


@pytest.mark.parametrize("mode", MODES)
def test_the_heap_is_rebuilt_byte_for_byte_with_threads_and_a_fork(tmp_path, mode):
    said = churn(tmp_path, 1000, 10, 3, "fork", VESPER_HEAP=mode)
    assert said == ["1 whole 0", *(f"{number} changes 0" for number in range(2, 11))]
    assert sorted(len(links(chain)) for chain in chains(tmp_path)) == [9, 10]
    for chain in chains(tmp_path):
        assert_rebuilds(chain)


@pytest.mark.parametrize("mode", ["pages", "adaptive"])
def test_memory_that_went_back_to_the_kernel_is_rebuilt_too(tmp_path, mode):
    churn(tmp_path, 500, 6, 0, "tide", VESPER_HEAP=mode)
    assert_rebuilds(*chains(tmp_path))


def test_without_the_module_every_checkpoint_is_whole(tmp_path):
    said = output(tmp_path, *CHURN, 500, 3, 2)
    assert said == [f"{number} whole {errno.ENOENT}" for number in (1, 2, 3)]
    assert_rebuilds(*chains(tmp_path))


@pytest.mark.parametrize(
    ("setting", "whole"),
    [("FAKE_LOG_ABSENT", [1, 2, 3, 4]), ("FAKE_LOG_FULL", [1, 3]), ("FAKE_LOG_FAILS", [1, 3, 4])],
)
def test_a_gap_in_the_log_is_made_good_by_a_whole_checkpoint(tmp_path, setting, whole):
    said = churn(tmp_path, 500, 5, 0, **{setting: 3})
    assert [int(line.split()[0]) for line in said if "whole" in line] == whole
    assert_rebuilds(*chains(tmp_path))


def test_links_before_a_whole_one_may_be_deleted(tmp_path):
    assert churn(tmp_path, 500, 4, 0, "whole")[2] == "3 whole 0"
    [chain] = chains(tmp_path)
    for number in (1, 2):
        (chain / f"{number:08}.vcp").unlink()
    assert_rebuilds(chain)


def test_scattered_writes_need_under_half_the_data_of_whole_pages(tmp_path):
    data = {mode: workload(tmp_path, mode, "ssss")[0]["bytes"] for mode in MODES}
    assert data["4"] < data["2"] < 0.65 * data["pages"]
    assert max(data["4"], data["adaptive"]) < data["pages"] / 2


def test_parts_are_merged_and_later_split_again(tmp_path):
    steps = ("t!", "ttt", "t!", "r!", "t!", "s!", "s" * 60, "s!", "r!", "s!")
    apart, learned, unmoved, _, merged, coarse, relearned, _, _, fine = workload(
        tmp_path, "adaptive", *steps
    )
    assert (apart["merges"], learned["merges"], learned["splits"]) == (0, 3 * 128, 0)
    # Only new objects take the one alias, and then the same data costs a quarter of the events.
    assert (apart["log_pages"], unmoved["log_pages"], merged["log_pages"]) == (512, 512, 128)
    assert merged["bytes"] == apart["bytes"]
    assert relearned["splits"] > 128
    assert coarse["bytes"] > 4096 * coarse["log_pages"]
    assert fine["bytes"] < 2048 * fine["log_pages"]
    [chain] = chains(tmp_path)
    assert_rebuilds(chain, [int(path.name.split("-")[1]) for path in chain.glob("expected-*")])


def test_a_static_mode_never_merges(tmp_path):
    *_, last = workload(tmp_path, "4", "ttttr", "t")
    assert (last["merges"], last["log_pages"]) == (0, 512)


@pytest.mark.parametrize("kill", [False, True], ids=["disk-full", "killed"])
def test_a_failure_at_any_step_leaves_the_chain_good(tmp_path, kill):
    command, preload = (*CHURN, 1000, 3, 0), [FAKE_LOG, FAULTS]
    steps = run(tmp_path, *command, preload=preload).stderr.split()
    assert steps[-5:] == ["writev", "pwrite", "fsync-file", "rename", "fsync-folder"]
    renames = [number for number, name in enumerate(steps, 1) if name == "rename"]
    for step in range(steps.index("writev") + 1, renames[1] + 2):
        folder = tmp_path / str(step)
        folder.mkdir()
        settings = {"FAULT_STEP": step, **({"FAULT_KILLS": 1} if kill else {})}
        result = run(folder, *command, preload=preload, **settings)
        [chain] = chains(folder)
        if kill:
            assert result.returncode == -signal.SIGKILL
            assert len(links(chain)) == sum(step > rename for rename in renames)
        else:
            assert f"failed {errno.ENOSPC}\n" in result.stdout
            assert result.stdout.endswith("2 changes 0\n")
            assert not list(chain.glob("*.tmp"))
        if links(chain):
            assert_rebuilds(chain)


def test_a_second_run_leaves_the_first_chain_alone_and_both_are_private(tmp_path):
    workload(tmp_path, "4", "ss")
    [first] = chains(tmp_path)
    before = regions(first)
    workload(tmp_path, "4", "ss")
    assert len(chains(tmp_path)) == 2
    assert regions(first) == before
    modes = {stat.filemode(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == {"drwx------", "-rw-------"}


@pytest.mark.parametrize(
    "case", ["file-too-big", "cannot-join", "undisturbed", "debugged", "first-thread-gone"]
)
def test_an_awkward_program_gets_a_true_chain(tmp_path, case):
    # The fake's handler cannot run where all signals are blocked, as they are in these two.
    preload = [] if case in ("cannot-join", "undisturbed") else [FAKE_LOG]
    assert output(tmp_path, CORNERS, case, preload=preload) == ["passed"]
    assert_rebuilds(*chains(tmp_path))


def test_a_guard_page_in_an_object_is_saved(tmp_path):
    assert output(tmp_path, CORNERS, "guard-page") == ["passed"]
    expected = b"a" * 4096 + b"b" * 4096 + b"c" * 4096
    assert any(expected in region for region in rebuilt(*chains(tmp_path)).values())
