"""vmi.sln cannot be built without Windows, so these keep it in step with the build that can."""

import ast
import re
from xml.etree import ElementTree

from windows.paths import DRIVER_SOURCE, ROOT

PROJECT = ElementTree.parse(DRIVER_SOURCE / "vesper.vcxproj")


def listed(*kinds):
    items = (item for kind in kinds for item in PROJECT.iterfind(f"{{*}}ItemGroup/{{*}}{kind}"))
    return sorted(item.get("Include") for item in items)


def test_both_builds_have_the_same_sources():
    meson = re.search(
        r"driver_sources = (\[.*?\])", (DRIVER_SOURCE / "meson.build").read_text(), re.S
    )
    assert listed("ClCompile", "CustomBuild") == sorted(ast.literal_eval(meson[1]))


def test_project_lists_every_file_of_the_driver():
    present = [p.name for p in DRIVER_SOURCE.iterdir() if p.suffix in {".c", ".h", ".S", ".inf"}]
    assert listed("ClCompile", "CustomBuild", "ClInclude", "Inf") == sorted(present)


def test_solution_names_the_project():
    entry = re.search(r'^Project.*, "(.*)", "(.*)"', (ROOT / "vmi.sln").read_text(), re.M)
    assert ROOT / entry[1].replace("\\", "/") == DRIVER_SOURCE / "vesper.vcxproj"
    assert entry[2] == PROJECT.findtext(".//{*}ProjectGuid")
