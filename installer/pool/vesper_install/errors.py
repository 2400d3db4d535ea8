"""How a command can end."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    STEP_REMAINS = 3
    LEFT_BEHIND = 4
    INTERRUPTED = 130


class InstallError(Exception):
    """The message says what went wrong, where, and what to do."""


class LeftBehindError(InstallError):
    """The pool is neither as it was, nor as was asked."""
