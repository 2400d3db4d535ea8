"""The limits in docs/limits.md, with real processes."""

import re

from lab.host import ROOT
from scenarios.harness import protected

BLOCKED = (0, ["no effect", "signal 11"], {("exploit", "blocked")})


def test_a_process_past_a_limit_is_reported_and_keeps_running_and_the_rest_holds(guest):
    passed = guest.run(
        "mkfifo /tmp/then; : > /tmp/hog\n"
        "THEN_WAIT_AT=/tmp/then block/standin ordinary map-vast-code > /tmp/hog 2>&1 &\n"
        "until [ -s /tmp/hog ]; do sleep 0.02; done; cat /tmp/hog"
    )
    try:
        assert passed.summary == (0, ["effect"], {(None, "degraded")})
        [reason] = [alert["event"]["reason"] for alert in passed.alerts]
        assert reason.startswith("/work/block/standin (pid ")
        assert "past the limit of 2048 blocks of 2 MiB" in reason
        assert guest.vesperd.counters()["processes_degraded"] == 1
        assert guest.vesperd.counters()["limit_module_blocks"] == 1
        assert guest.run("block/first64").summary == (139, [], {("exploit", "blocked")})
    finally:
        ended = guest.run(
            "echo > /tmp/then; while pidof standin > /dev/null; do sleep 0.02; done\n"
            "tail -n +2 /tmp/hog; rm /tmp/then /tmp/hog"
        )
    assert ended.summary == BLOCKED
    assert guest.vesperd.counters()["processes_degraded"] == 0


def test_each_limit_that_is_counted_has_a_row_in_the_docs(guest):
    counted = {name for name in guest.vesperd.counters() if name.startswith("limit_")}
    assert set(re.findall(r"`(limit_\w+)`", (ROOT / "docs/limits.md").read_text())) == counted


def test_the_agent_filters_as_much_among_hundreds_of_processes(lab):
    def events_of_a_start():
        before = guest.vesperd.counters()["appliance_events"]
        assert guest.run("sqlite3 :memory: 'select 1'").summary == (0, ["1"], set())
        return guest.vesperd.counters()["appliance_events"] - before

    forks = "for _ in range(250): os.fork() or signal.pause()"
    with protected(lab, True) as guest:
        alone = max(events_of_a_start() for _ in range(3))
        guest.run(f"python3 -S -c 'import os, _signal as signal\n{forks}'")
        counters = guest.vesperd.counters()
        assert (counters["processes_now"], counters["limit_agent_marks"]) == (250, 0)
        assert min(events_of_a_start() for _ in range(2)) <= alone + 10
        assert guest.run("block/first64").verdicts == {("exploit", "blocked")}
