"""Sends a file to one of xapi's HTTP handlers, whose outcome is that of a task."""

import http.client
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from .console import Progress
from .errors import InstallError
from .tls import Trust, leaf_fingerprint
from .xapi import Pool, XapiError

CHUNK = 1 << 20
POLL_SECONDS = 0.5
FINISH_SECONDS = 1800
CANCEL_SECONDS = 120


@contextmanager
def task(pool: Pool, label: str) -> Iterator[str]:
    ref = pool.call("task.create", label, "Started by vesper-install")
    try:
        yield ref
    finally:
        # xapi collects a task that is left behind.
        with suppress(InstallError):
            pool.call("task.destroy", ref)


def put(
    pool: Pool,
    task_ref: str,
    handler: str,
    query: dict[str, str],
    file: Path,
    checkpoint: Callable[[], None],
) -> None:
    target = f"{handler}?" + urlencode(query | {"session_id": pool.session_id, "task_id": task_ref})
    try:
        size = file.stat().st_size
        with closing(_open(pool, task_ref, target, size)) as connection:
            try:
                _send(connection, file, size, checkpoint)
                _finish(pool, task_ref, FINISH_SECONDS, checkpoint)
            except BaseException:
                # xapi clears up a broken import by itself, and an undo must not race with it.
                connection.close()
                with suppress(InstallError):
                    pool.call("task.cancel", task_ref)
                with suppress(InstallError):
                    _finish(pool, task_ref, CANCEL_SECONDS, lambda: None)
                raise
    except (OSError, http.client.HTTPException) as error:
        _raise_failure(pool, task_ref)
        raise InstallError(f"the upload of {file.name} broke off: {error}") from error


def _open(pool: Pool, task_ref: str, target: str, size: int) -> http.client.HTTPSConnection:
    """xapi answers before it reads the body: 200, or 302 to a host that can see the storage."""
    trust, address = pool.trust, pool.address
    for _ in range(3):
        connection = trust.connect(address, pool.port)
        try:
            connection.putrequest("PUT", target)
            connection.putheader("Content-Length", str(size))
            connection.endheaders()
            # getresponse() would close the socket, since the answer has "Connection: close".
            with http.client.HTTPResponse(connection.sock, method="PUT") as answer:
                answer.begin()
        except BaseException:
            connection.close()
            raise
        if answer.status == 200:
            return connection
        connection.close()
        if answer.status != 302:
            _raise_failure(pool, task_ref)
            raise InstallError(f"{address} refused the upload: {answer.status} {answer.reason}")
        address = urlsplit(answer.headers.get("Location", "")).hostname or ""
        trust = _member_trust(pool, address)
    raise InstallError("the pool's hosts keep redirecting the upload; check the storage's PBDs")


def _member_trust(pool: Pool, address: str) -> Trust:
    """Each host has a certificate of its own, for which the verified coordinator vouches."""
    for ref, host in pool.records("host").items():
        if host["address"].lower() == address:
            return Trust(pins=[leaf_fingerprint(pool.call("host.get_server_certificate", ref))])
    raise InstallError(f"the upload was redirected to {address}, which is not in the pool")


def _send(
    connection: http.client.HTTPSConnection, file: Path, size: int, checkpoint: Callable[[], None]
) -> None:
    progress = Progress(size)
    with file.open("rb") as source:
        while chunk := source.read(CHUNK):
            checkpoint()
            connection.send(chunk)
            progress.update(source.tell())


def _raise_failure(pool: Pool, task_ref: str) -> None:
    record = pool.record("task", task_ref)
    if record["status"] == "failure":
        raise XapiError("the upload", record["error_info"] or ["no reason"])


def _finish(pool: Pool, task_ref: str, seconds: float, checkpoint: Callable[[], None]) -> None:
    deadline = time.monotonic() + seconds
    while (status := pool.call("task.get_status", task_ref)) in ("pending", "cancelling"):
        checkpoint()
        if time.monotonic() > deadline:
            raise InstallError("the pool did not finish the upload; see `xe task-list`")
        time.sleep(POLL_SECONDS)
    if status != "success":
        _raise_failure(pool, task_ref)
        raise InstallError("the upload's task was cancelled in the pool")
