"""Other people's programs and definitions, which check our output. None is installed."""

import json
from pathlib import Path
from typing import Any

from lab import debian
from lab.host import cached, run

PACKAGES = (
    *("rsyslog", "libestr0", "libfastjson4", "liblognorm5"),
    *("logrotate", "libpopt0", "prometheus"),
)
ECS = "@elastic/ecs@8.11.5"
LIBRARIES = "usr/lib/x86_64-linux-gnu"


def root() -> Path:
    """Where rsyslogd, logrotate and promtool are unpacked."""

    def make(folder: Path) -> None:
        debian.unpack(PACKAGES, folder / "root")

    inputs = [PACKAGES, *debian.versions(PACKAGES)]
    return cached("tools", "fetching rsyslog, logrotate and promtool", inputs, make) / "root"


def ecs_fields() -> dict[str, Any]:
    def make(folder: Path) -> None:
        archive = run("npm", "pack", "--silent", ECS, cwd=folder).decode().strip()
        run("tar", "-xzf", archive, "package/build/commonjs/ecs_flat.js", cwd=folder)
        script = "JSON.stringify(require('./package/build/commonjs/ecs_flat.js').EcsFlat)"
        (folder / "fields.json").write_bytes(run("node", "-p", script, cwd=folder))

    folder = cached("ecs", "fetching the definitions of ECS", [ECS], make)
    return dict(json.loads((folder / "fields.json").read_text()))
