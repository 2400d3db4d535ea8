"""Every change to the pool goes through here: it is announced, skipped in a dry run, and undone
if anything later fails."""

import signal
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Self

from .console import complain, say
from .errors import InstallError, LeftBehindError

Action = Callable[[], object]

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Changes:
    """One transaction. A signal waits for the call in flight, whose outcome would otherwise be
    unknown; a second one does not."""

    def __init__(self, dry_run: bool) -> None:
        self.dry_run = dry_run
        self.count = 0
        self._undos: list[tuple[str, Action]] = []
        self._deletions: list[tuple[str, Action]] = []
        self._interrupted = False

    def step(self, what: str, do: Action, undo: Action | None) -> None:
        """`undo` also runs if `do` fails, as a call whose reply was lost may have taken effect.
        So it must cope with any part of `do` having happened. None: it needs no undo of its own."""
        self.checkpoint()
        self._announce(what)
        if self.dry_run:
            return
        if undo:
            self._undos.append((what, undo))
        try:
            do()
        except InstallError as error:
            raise InstallError(f"{what}: {error}") from error

    def delete_at_end(self, what: str, do: Action) -> None:
        """For what cannot be undone: it waits until every step on every host has succeeded."""
        self._deletions.append((what, do))

    def checkpoint(self) -> None:
        if self._interrupted:
            raise KeyboardInterrupt

    def __enter__(self) -> Self:
        self._handlers = {number: signal.signal(number, self._on_signal) for number in SIGNALS}
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        try:
            if error or self._interrupted:
                self._undo(error)
                if not error:
                    raise KeyboardInterrupt
            else:
                self._delete()
        finally:
            for number, handler in self._handlers.items():
                signal.signal(number, handler)

    def _announce(self, what: str) -> None:
        self.count += 1
        say(f"[{'dry run' if self.dry_run else self.count}] {what}")

    def _on_signal(self, _number: int, _frame: FrameType | None) -> None:
        if self._interrupted:
            raise KeyboardInterrupt
        self._interrupted = True

    def _undo(self, cause: BaseException | None) -> None:
        left = []
        try:
            while self._undos:
                what, undo = self._undos[-1]
                say(f"[undo] {what}")
                try:
                    undo()
                except InstallError as error:
                    left.append(f"{what}: {error}")
                self._undos.pop()
        except KeyboardInterrupt:
            left += [what for what, _ in reversed(self._undos)]
        if left:
            complain(str(cause or "") or "interrupted")
            for what in left:
                complain(f"not undone: {what}")
            raise LeftBehindError("fix the cause, then repeat the command or run `uninstall`")

    def _delete(self) -> None:
        for what, do in self._deletions:
            self._announce(what)
            try:
                if not self.dry_run:
                    do()
            except (InstallError, KeyboardInterrupt) as error:
                raise LeftBehindError(
                    f"{what}: {str(error) or 'interrupted'}. Only deletions remain; repeat the "
                    "command to finish them"
                ) from error
