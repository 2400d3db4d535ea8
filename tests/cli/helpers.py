"""Alerts to try policies on, the docs' examples, and readers of our formats."""

import itertools
import json
import re
from datetime import datetime

from lab import tools
from lab.host import ROOT
from windows.cli import vesper

PROTECTIONS = {
    **{"execute": "exploit", "system_call": "exploit", "write": "hooks", "replace_page": "hooks"},
    **{"exec": "children", "load_image": "libraries"},
}
_numbers = itertools.count(1)


def examples(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def alert(app, executable, act, target, source=None, size=None, **more):
    details = {"act": act, "target": {"address": "0x1000", **target}, **more}
    if "symbol" in target:
        details["target"].setdefault("symbol_offset", 0)
    if source is not None:
        details["source"] = {"pid": 7, "executable": executable, **source}
    if size is not None:
        details["size"] = size
    return {
        "@timestamp": "2027-01-04T09:30:12.345Z",
        "message": f"audited {executable}",
        "event": {"id": f"{next(_numbers):06x}".ljust(16, "a"), "action": "audited"},
        "host": {"name": "vdi-07", "id": "5a53"},
        "rule": {"category": PROTECTIONS.get(act, "injection"), "name": app},
        "process": {"pid": 7, "executable": executable},
        "vesper": details,
    }


def save(folder, alerts):
    (folder / "alerts.jsonl").write_text("".join(json.dumps(one) + "\n" for one in alerts))
    return folder / "alerts.jsonl"


def replay(folder, policy, alerts):
    (folder / "policy.yaml").write_text(policy)
    done = vesper(
        "policy", "test", "--json", folder / "policy.yaml", "--alerts", save(folder, alerts)
    )
    assert done.returncode in (0, 3), done.stderr
    return json.loads(done.stdout)["alerts"]


def read_cef(line):
    """The header's seven fields, and the extension's pairs, as ArcSight's guide defines them."""
    *header, extension = line[line.index("CEF:") :].split("|", 7)
    pairs = re.findall(r"(\w+)=((?:\\.|[^\\=])*?)(?= \w+=|$)", extension)
    assert " ".join(f"{key}={value}" for key, value in pairs) == extension
    assert len(pairs) == len(dict(pairs))
    meanings = {"n": "\n", "r": "\r", "\\": "\\", "=": "="}
    return header, {key: re.sub(r"\\(.)", lambda m: meanings[m[1]], text) for key, text in pairs}


def flattened(value, name=""):
    if not isinstance(value, dict):
        return {name: value}
    parts = (flattened(part, f"{name}.{key}".lstrip(".")) for key, part in value.items())
    return {key: leaf for part in parts for key, leaf in part.items()}


def check_ecs(one):
    fields = tools.ecs_fields()
    assert not any(name.startswith("vesper") for name in fields)
    for name, value in flattened({**one, "vesper": {}}).items():
        field = fields[name]
        assert isinstance(value, list) == ("array" in field["normalize"]), name
        for item in value if isinstance(value, list) else [value]:
            assert type(item) is {"long": int}.get(field["type"], str), name
            assert field["type"] != "date" or datetime.fromisoformat(item).tzname() == "UTC"
            assert item in [
                known["name"] for known in field.get("allowed_values", [{"name": item}])
            ]
    for category in fields["event.category"]["allowed_values"]:
        if category["name"] in one["event"].get("category", []):
            assert set(one["event"]["type"]) <= set(category["expected_event_types"])
