"""What `./dev dist` builds, as other people's tools see it."""

import re
import sys

import pytest

from dist import source
from dist.common import ROOT, run, version


def files_in(rpm):
    return run("rpm", "-qlp", rpm).decode().split()


def test_every_file_has_its_checksum(dist):
    checked = run("sha256sum", "--strict", "-c", "SHA256SUMS", cwd=dist).decode()
    kinds = {re.sub(r".*\d|: OK", "", line) for line in checked.splitlines()}
    assert kinds == {".deb", ".src.rpm", ".tar.gz", ".xva", ".msi", ".iso", "-none-any.whl"}
    assert len(checked.splitlines()) == len(list(dist.iterdir())) - 1


def test_the_deb_passes_lintian(dist):
    assert run("lintian", "--fail-on", "error,warning", next(dist.glob("*.deb"))) == b""


def test_a_clone_builds_the_same_deb(dist, tmp_path, soak):
    """With --soak, no object comes from the compiler's cache."""
    origin, clone = tmp_path / "origin", tmp_path / "a clone"
    for part in (*source.PARTS, "installer"):
        (origin / part).parent.mkdir(parents=True, exist_ok=True)
        run("cp", "-rT", ROOT / part, origin / part)
    git = ("git", "-C", origin, "-c", "user.name=test", "-c", "user.email=test@example.org")
    for step in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *step)
    run("git", "clone", origin.as_uri(), clone)
    deb = next(dist.glob("*.deb"))
    env = {
        "PYTHONPATH": str(clone / "installer"),
        "SOURCE_DATE_EPOCH": deb.read_bytes()[24:36].decode().strip(),  # Its first member's time.
        **({"CCACHE_DISABLE": "1"} if soak else {}),
    }
    run(sys.executable, "-P", "-m", "dist", "--only", "deb", env=env)
    assert (clone / "dist" / deb.name).read_bytes() == deb.read_bytes()


def test_the_source_rpm_unpacks_with_a_libvmi_for_glibc_2_17(dist, tmp_path):
    top = f"--define=_topdir {tmp_path}"
    run("rpm", top, "-i", next(dist.glob("*.src.rpm")))
    run("rpmbuild", top, "--nodeps", "-bp", tmp_path / "SPECS/vesper.spec")
    libraries = list(tmp_path.glob("BUILD/*/wheel/libvmi.libs/*"))
    needs = re.findall(rb"Name: GLIBC_2\.(\d+)", run("readelf", "-V", *libraries))
    assert max(map(int, needs)) <= 17
    load = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).vmi_init"
    (libvmi,) = (path for path in libraries if path.name.startswith("libvmi-"))
    run(sys.executable, "-c", load, libvmi, env={"LD_LIBRARY_PATH": str(libvmi.parent)})


@pytest.mark.long
def test_rpmbuild_builds_the_source_rpm(dist, tmp_path):
    top = f"--define=_topdir {tmp_path}"
    run("rpmbuild", top, "--nodeps", "--rebuild", next(dist.glob("*.src.rpm")))
    (rpm,) = tmp_path.glob("RPMS/*/*.rpm")
    assert {
        "/etc/xapi.d/plugins/vesper",
        "/etc/xapi.d/vm-pre-migrate/50vesper",
        "/etc/xapi.d/vm-pre-suspend/50vesper",
        "/usr/lib/systemd/system/vesperd.service",
        "/usr/share/man/man8/vesperd.8",
        "/usr/share/vesper/policies/chrome.yaml",
    } <= {name.removesuffix(".gz") for name in files_in(rpm)}  # As the builder's rpm sees fit.
    needs = run("rpm", "-qRp", rpm).decode()
    assert "libxenctrl" in needs
    assert not re.search("fmt|spdlog|yaml|Zy|vmi", needs)
    run("cpio", "-id", cwd=tmp_path, stdin=run("rpm2cpio", rpm))
    assert "--enable-altp2m" in (tmp_path / "usr/share/vesper/default-options").read_text()
    vesper, private = tmp_path / "usr/bin/vesper", {"LD_LIBRARY_PATH": f"{tmp_path}/usr/lib/vesper"}
    assert run(vesper, "--version", env=private).decode().strip() == version()
    run(vesper, "policy", "check", tmp_path / "usr/share/vesper/default-policy.yaml", env=private)
