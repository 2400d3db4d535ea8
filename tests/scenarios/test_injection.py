import pytest

EFFECT = ["effect", "call succeeded", "victim lived"]
ROUTES = [
    "vector-write",
    "vector-write-to-fork",
    "memory-file",
    "thread-memory-file",
    "poke",
    "set-registers",
    "set-register-set",
    "poke-register",
    "set-segment-base",
    "set-vector-registers",
    "poke-register-32",
]


def attack(guest, route, victim):
    return guest.run(f"free/standin injection {route} /work/{victim}/standin")


@pytest.mark.parametrize("route", ROUTES)
def test_the_call_fails_and_the_victim_lives(guest, route):
    assert attack(guest, route, "free").summary == (0, EFFECT, set())
    outcome = attack(guest, route, "block")
    failed = ["no effect", "call failed", "victim lived"]
    assert outcome.summary == (0, failed, {("injection", "blocked")})
    (alert,) = outcome.alerts
    assert alert["process"]["executable"] == "/work/block/standin"
    assert alert["vesper"]["source"]["executable"] == "/work/free/standin"
    assert alert["threat"]["technique"]["id"] == ["T1055"]


@pytest.mark.parametrize("route", ["vector-write", "memory-file", "poke", "set-registers"])
def test_each_action(guest, route):
    assert attack(guest, route, "allow").summary == (0, EFFECT, set())
    assert attack(guest, route, "audit").summary == (0, EFFECT, {("injection", "audited")})
    killed = ["no effect", "call failed", "victim killed"]
    assert attack(guest, route, "kill").summary == (0, killed, {("injection", "killed")})


def test_reading_is_not_injection(guest):
    lines = ["no effect", "call succeeded", "victim lived"]
    assert attack(guest, "only-read", "kill").summary == (0, lines, set())


def test_a_protected_process_may_write_to_one_that_is_not(guest):
    outcome = guest.run("block/standin injection vector-write /work/free/standin")
    assert outcome.summary == (0, EFFECT, set())
