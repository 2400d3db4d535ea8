"""A host's dom0: a folder, small stand-ins for its programs, and the real XAPI plugin."""

import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

BIN = Path(__file__).parent / "bin"
PLUGIN = Path(__file__).parents[2] / "installer/host/xapi-plugin"
PROGRAMS = (
    *("usr/bin/rpm", "usr/bin/systemctl", "usr/bin/vesper", "usr/sbin/xl"),
    *("usr/bin/xenstore-list", "usr/bin/xenstore-read", "opt/xensource/libexec/xen-cmdline"),
)
READY = "altp2m=1 ept=no-ad"


class XapiFailure(Exception):
    def __init__(self, code, parameters=()):
        self.details = [code, *parameters]


class Dom0:
    def __init__(self, root, uuid):
        self.root = root
        for program in PROGRAMS:
            (root / program).parent.mkdir(parents=True, exist_ok=True)
            (root / program).symlink_to(BIN / "dom0-tool")
        self.write("etc/xensource-inventory", f"INSTALLATION_UUID='{uuid}'\n")
        self.write("etc/xapi.d/plugins/vesper", "")
        self.write("state/package", "")
        self.set("running", f"watchdog {READY}")
        self.report({})
        with mock.patch.dict(sys.modules, XenAPIPlugin=SimpleNamespace(Failure=XapiFailure)):
            self.functions = runpy.run_path(str(PLUGIN))["FUNCTIONS"]
        self.functions["facts"].__globals__.update(ROOT=root, SETTLE_SECONDS=0)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def set(self, name, value):
        self.write(f"state/{name}", value and value + "\n")

    def get(self, name):
        path = self.root / "state" / name
        return path.read_text().strip() if path.exists() else ""

    def allow_security_vm(self):
        self.set("running", f"flask=enforcing {READY}")
        self.set("flask-policy", "yes")

    def report(self, agents, reason=""):
        guests = [{"uuid": uuid, "agent": word, "reason": reason} for uuid, word in agents.items()]
        self.set("status", json.dumps({"guests": guests}))

    def services(self):
        """Those that are both enabled and running. None may be only one of the two."""
        names = ("vesperd", "vesper-link")
        enabled = [name for name in names if self.get(f"enabled-{name}")]
        assert enabled == [name for name in names if self.get(f"active-{name}")]
        return enabled

    def files(self):
        """An empty file stands for none, which saves the stand-ins a process."""
        found = {
            str(path.relative_to(self.root)): path.read_bytes()
            for top in ("etc", "state", "var")
            for path in (self.root / top).rglob("*")
            if path.is_file() and path.name != "version"  # XenStore drops that with its domain.
        }
        return {name: content for name, content in found.items() if content}

    def call_plugin(self, plugin, function, arguments):
        if plugin != "vesper" or not (self.root / "etc/xapi.d/plugins/vesper").read_text():
            raise XapiFailure("XENAPI_MISSING_PLUGIN", [plugin])
        if function not in self.functions:
            raise XapiFailure("UNKNOWN_XENAPI_PLUGIN_FUNCTION", [function])
        return self.functions[function](None, arguments)
