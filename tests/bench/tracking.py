"""What page tracking costs and how right it is, beside the usual ways of doing the same."""

import json
import shutil
import tarfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.figures import Json
from lab import daemon, debian, programs, tracking
from lab.host import BUILD, LabError, cached, libraries, step
from lab.machine import GUEST, UNPACKED_CONFIG, Lab, Model

TOOLS = BUILD / "tests/bench/trackers"
METHODS = ("none", "soft-dirty", "userfaultfd", "vesper")
POLICY = "version: 1\napps: [{name: tracked, path: /work/tracked/*, track: true}]\n"
SIZES = (1, 4, 16, 64, 256)
ENGINES = ("tiny", "baby", "cache", "stdhash", "stdtree")
ROUNDS = 3
TOTAL_MIB, HOT_MIB, SAMPLES = 256, 64, 5


def model() -> Model:
    def make(folder: Path) -> None:
        root, lib = folder / "root", "usr/lib/x86_64-linux-gnu"
        debian.unpack(["tkrzw-utils"], root, with_dependencies=True)
        program = root / "usr/bin/tkrzw_dbm_perf"
        with tarfile.open(folder / "tkrzw.tar", "w", dereference=True) as tar:
            for library in libraries(program, search=[root / lib]):
                tar.add(library, f"{lib}/{library.name}")
            for place in ("free", "tracked"):
                tar.add(program, f"work/{place}/{program.name}")
        shutil.rmtree(root)

    folder = cached("tkrzw", "fetching tkrzw", debian.versions(["tkrzw-utils"]), make)
    config = UNPACKED_CONFIG.replace("memory = 256", "memory = 512")
    return replace(
        Model.pvh(2), name="512-MiB", vcpus=1, config=config, guest_files=folder / "tkrzw.tar"
    )


def install(lab: Lab) -> None:
    daemon.install(lab)
    daemon.install_cli(lab)
    daemon.put_programs(lab, {"/bin/sample-pages": TOOLS / "sample-pages"})
    programs.install(lab)
    tracking.install(lab)
    files = {f"/work/{place}/touch": TOOLS / "touch" for place in ("free", "tracked")}
    lab.guest.put(files | {"/work/preload.so": TOOLS / "preload.so"})
    lab.guest.check("echo never > /sys/kernel/mm/transparent_hugepage/enabled; sync")


def _folder(method: str) -> str:
    """The others are not made to pay for protection."""
    return "/work/tracked" if method == "vesper" else "/work/free"


def _touch(lab: Lab, method: str, mib: int, pages: int) -> Json:
    said = lab.guest.check(f"{_folder(method)}/touch {method} {mib} {pages} {ROUNDS}", timeout=1800)
    ticks, collecting, found = map(int, said.split())
    if found != (0 if method == "none" else ROUNDS * pages):
        raise LabError(f"{method} found {found} pages written, and not {ROUNDS * pages}")
    return {"ticks": ticks // ROUNDS, "collecting": collecting // ROUNDS, "pages": pages}


def _tkrzw(lab: Lab, method: str, engine: str, records: int) -> Json:
    result = lab.guest.run(
        f"TRACK={method} LD_PRELOAD=/work/preload.so {_folder(method)}/tkrzw_dbm_perf sequence "
        f"--dbm {engine} --iter {records} --size 100 --random_key --set_only",
        timeout=1800,
    )
    if result.status:
        raise LabError(f"tkrzw failed under {method}: {result.stderr.decode(errors='replace')}")
    ticks, pages = map(int, result.stderr.split())
    return {"ticks": ticks, "pages": pages}


def _logs(lab: Lab, quick: bool) -> Json:
    sizes = SIZES[:1] if quick else SIZES
    records = 2000 if quick else 30_000
    return {
        "loop": {mib: {m: _touch(lab, m, mib, mib << 8) for m in METHODS} for mib in sizes},
        "few": {mib: {m: _touch(lab, m, mib, 16) for m in METHODS[1:]} for mib in sizes},
        "tkrzw": {
            engine: {m: _tkrzw(lab, m, engine, records) for m in METHODS}
            for engine in (ENGINES[:1] if quick else ENGINES)
        },
    }


def _beside(array: tracking.HotArray, estimate: Callable[[], int]) -> Json:
    """An estimate, and the loop's passes for each million ticks while it was made."""
    before = array.progress()
    pages = estimate()
    after = array.progress()
    return {"pages": pages, "rate": 1e6 * (after[0] - before[0]) / (after[1] - before[1])}


def _estimates(lab: Lab, loop: str, total: int, hot: int) -> Json:
    def ask(command: str, key: str) -> int:
        return int(json.loads(lab.dom0.check(f"vesper memory {command} {GUEST} --json"))[key])

    def number(script: str) -> int:
        return int(lab.dom0.check(script))

    with tracking.hot_array(lab, total, hot, loop) as array:
        sample = f"sample-pages $(xl domid {GUEST}) {array.address} {total << 8} {SAMPLES}"
        written = partial(ask, f"dirty -d 1 -n {SAMPLES}", "rewritten_pages")
        accessed = partial(ask, f"wss -d 1 --steady 2 --pid {array.pid}", "hot_pages")
        found = {
            "none": _beside(array, partial(number, f"sleep 2; echo {hot << 8}")),
            "100 random pages": _beside(array, partial(number, sample)),
            "writes only": _beside(array, written),
        }
        with daemon.protect(lab, POLICY, agent=True):
            return found | {"wss": _beside(array, accessed)}


def measure(lab: Lab, quick: bool) -> Json:
    with step("dirty logs"), daemon.protect(lab, POLICY, agent=True) as vesperd:
        logs = _logs(lab, quick)
        if alerts := vesperd.new_alerts():
            raise LabError(f"tracking raised alerts, so no figure counts: {alerts}")
    total, hot = (16, 4) if quick else (TOTAL_MIB, HOT_MIB)
    with step("working sets"):
        loops = ("mixed",) if quick else ("read", "write", "mixed")
        sets = {loop: _estimates(lab, loop, total, hot) for loop in loops}
    return {"dirty_logs": logs, "working_sets": sets}
