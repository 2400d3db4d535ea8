"""A real process passes one of the limits in docs/limits.md."""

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
        assert guest.run("block/first64").summary == (139, [], {("exploit", "blocked")})
    finally:
        ended = guest.run(
            "echo > /tmp/then; while pidof standin > /dev/null; do sleep 0.02; done\n"
            "tail -n +2 /tmp/hog; rm /tmp/then /tmp/hog"
        )
    assert ended.summary == BLOCKED
    assert guest.vesperd.counters()["processes_degraded"] == 0
