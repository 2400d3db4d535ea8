"""Stores to watched page tables that are split, unaligned, repeated or unknown to the decoder."""

from lab.intruder import install_in_linux

KINDS = 29  # In tests/guests/module/store_kinds.S.


def stores(guest, folder):
    outcome = guest.run(f"{folder}/intruder user stores")
    kinds = [line.split() for line in outcome.lines[:-1]]
    assert (outcome.status, len(kinds)) == (0, KINDS)
    assert [name for name, result, *pages in kinds if result != "same" or not pages] == []
    return dict(page.split(":") for kind in kinds for page in kind[2:]), outcome.alerts


def test_any_store_has_its_own_effect_and_what_it_maps_gets_a_verdict(guest):
    install_in_linux(guest.lab)
    unprotected, alerts = stores(guest, "free")
    assert (set(unprotected.values()), alerts) == ({"ran"}, [])

    pages, alerts = stores(guest, "block")
    assert list(pages.values()) == ["stopped"] * len(unprotected)
    assert [alert["vesper"]["target"]["address"] for alert in alerts] == list(pages)
