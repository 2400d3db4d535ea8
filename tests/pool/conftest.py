import os

import pytest

from pool.dom0 import BIN
from pool.server import ADDRESSES, Server
from pool.world import World
from vesper_install import agents, appliance, upload


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    first = Server(folder, ADDRESSES[0], 0)
    both = [first, Server(folder, ADDRESSES[1], first.port)]
    yield both
    for server in both:
        server.shutdown()
        server.server_close()


@pytest.fixture
def world(tmp_path, servers, monkeypatch, capsys):
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    monkeypatch.setenv("POOL", str(tmp_path))
    monkeypatch.setattr(appliance, "START_SECONDS", 0)
    monkeypatch.setattr(agents, "POLL_SECONDS", 0.005)
    monkeypatch.setattr(upload, "POLL_SECONDS", 0.002)
    return World(tmp_path, servers, capsys)
