"""A guest that looks like Windows x64 to an introspector. Its source is in tests/guests/nt."""

from lab.nt.guest import DOMAIN, NtGuest, Result, boot
from lab.nt.own import own_profile

__all__ = ["DOMAIN", "NtGuest", "Result", "boot", "own_profile"]
