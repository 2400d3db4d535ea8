"""libvesper-heap as a malloc: its contract, fork, and real programs."""

import re
import shutil
import signal

import pytest

from heap.helpers import LIBRARY, MODES, PROGRAMS, output, run
from lab.host import ROOT

ALLOCATOR = PROGRAMS / "heap-allocator"
FORKS = PROGRAMS / "heap-forks"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", ["sizes", "alignments", "errors"])
def test_the_malloc_family_keeps_its_contract(tmp_path, case, mode):
    assert output(tmp_path, ALLOCATOR, case, VESPER_HEAP=mode) == ["passed"]


@pytest.mark.parametrize(
    "case",
    [
        "resizing",
        "few-mappings",
        "gives-back",
        "address-limit",
        "file-size-limit",
        "no-descriptors",
    ],
)
def test_it_lives_within_its_means(tmp_path, case):
    assert output(tmp_path, ALLOCATOR, case) == ["passed"]


@pytest.mark.parametrize(
    "case",
    [
        "double-free",
        "double-free-large",
        "free-inside",
        "free-inside-large",
        "free-stack",
        "free-other-alias",
        "realloc-freed",
    ],
)
def test_a_bad_free_aborts(tmp_path, case):
    result = run(tmp_path, ALLOCATOR, case)
    assert result.returncode == -signal.SIGABRT
    assert re.fullmatch(r"vesper-heap: (free|realloc)\(0x\w+\): freed already.*\n", result.stderr)


@pytest.mark.parametrize(
    "case",
    [
        "racing-writer",
        "stream-locks",
        "busy-streams",
        "shared-futex",
        "spawning",
        "joins-again",
        "locked-memory",
    ],
)
def test_fork_gives_each_process_its_own_heap(tmp_path, case):
    assert output(tmp_path, FORKS, case) == ["passed"]


def test_a_child_made_behind_its_back_is_stopped_before_it_allocates(tmp_path):
    result = run(tmp_path, FORKS, "without-handlers")
    assert result.stdout == "child: aborted\npassed\n"
    assert "set VESPER_HEAP=pages" in result.stderr
    assert output(tmp_path, FORKS, "without-handlers", VESPER_HEAP="pages")[0] == "child: ran"


PYTHON = """
import concurrent.futures, hashlib, json, multiprocessing, subprocess
table = {i: str(i) * (i % 50) for i in range(20000)}
def digest(salt):
    table[salt] = "changed"
    return hashlib.md5(json.dumps([table[i] for i in range(salt, 20000, 8)]).encode()).hexdigest()
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(digest, range(8)), table[3])
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    print(list(pool.map(digest, range(8))), subprocess.check_output(["echo", "spawned"]))
"""
SQL = """
create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < 20000)
    select i, hex(i * 7919 % 10007) as name from n;
create index by_name on t(name);
select name, count(*), sum(i) from t group by name order by 3 desc, 1 limit 20;
"""
BASH = """
declare -A seen; word=parent
for i in {1..20}; do seen[$i]=$(word=child$i; echo "$word" | (read -r w; echo "${w^^}")); done
(seen[1]=spoiled); echo "$word ${seen[1]} ${seen[20]} ${#seen[@]}"
"""
REAL = {
    "python3": ["env", "PYTHONMALLOC=malloc", "/usr/bin/python3", "-c", PYTHON],
    "sqlite3": ["sqlite3", ":memory:", SQL],
    "sort": ["sh", "-c", "seq 200000 | rev | sort --parallel=2 -S 20M | md5sum"],
    "bash": ["bash", "-c", BASH],
    "gcc": ["gcc", "-D_GNU_SOURCE", "-S", "-o-", ROOT / "sdk/heap/base.c"],
}


@pytest.mark.parametrize("name", [name for name in REAL if shutil.which(name)])
def test_a_real_program_gives_the_same_output(tmp_path, name):
    expected = output(tmp_path, *REAL[name])
    assert expected
    for mode in ("2", "adaptive"):
        result = run(tmp_path, *REAL[name], preload=[LIBRARY], VESPER_HEAP=mode)
        assert (result.returncode, result.stderr, result.stdout.splitlines()) == (0, "", expected)


@pytest.mark.parametrize(("mode", "count"), [("pages", 0), ("2", 2), ("4", 4), ("", 4)])
def test_a_preloaded_program_has_the_aliases_that_were_asked_for(tmp_path, mode, count):
    maps = output(tmp_path, "sort", "/proc/self/maps", preload=[LIBRARY], VESPER_HEAP=mode)
    assert sum("rw-s" in line and "memfd:vesper-heap" in line for line in maps) == count
    assert not any("[heap]" in line for line in maps)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("VESPER_HEAP", "3"),
        ("VESPER_CHECKPOINT_DIR", ""),
        ("VESPER_CHECKPOINT_INTERVAL", "10"),
        ("VESPER_CHECKPOINT_INTERVAL", "-1s"),
        ("VESPER_CHECKPOINT_INTERVAL", "99999999999999999999s"),
        ("VESPER_CHECKPOINT_SIGNAL", "KILL"),
        ("VESPER_CHECKPOINT_SIGNAL", "11"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, name, value):
    settings = {"VESPER_CHECKPOINT_DIR": "chains", "VESPER_CHECKPOINT_INTERVAL": "1s", name: value}
    result = run(tmp_path, "true", preload=[LIBRARY], **settings)
    assert result.returncode == 2
    assert result.stderr.startswith(f'vesper-heap: {name} is "{value}"; it must be ')
