"""The guest's source package, installed as docs/tracking.md says."""

from dist import source
from dist.common import run, version
from lab import debian, module


def test_it_installs_and_serves_pkg_config_and_dkms(tmp_path):
    run("tar", "-xmf", source.archive(tmp_path, "guest", source.GUEST_PARTS), cwd=tmp_path)
    tree, prefix = tmp_path / f"guest-{version()}", tmp_path / "usr"
    run("meson", "setup", "out", "-Dpackage=guest", f"--prefix={prefix}", "--libdir=lib", cwd=tree)
    run("meson", "install", "-C", "out", cwd=tree)

    places = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    flags = run("pkg-config", "--cflags", "--libs", "vesper", env=places).decode().split()
    run("cc", prefix / "share/doc/libvesper/dirty.c", *flags, "-o", tmp_path / "dirty")
    said = run("sh", "-c", f"{tmp_path}/dirty $$ 2>&1 || true", env=places)
    assert b"cannot log process" in said  # This machine has no module.
    run("env", "LD_PRELOAD=libvesper-heap.so.0", "sort", "/etc/passwd", env=places)

    debian.unpack(["dkms"], tmp_path / "dkms")
    (tmp_path / "built").mkdir()
    headers = module.headers_folder()
    run(
        *("env", "sign_file=/nonexistent", "fakeroot"),  # Or it would make a key, outside our folder.
        *(tmp_path / "dkms/usr/sbin/dkms", "build", f"vesper/{version()}"),
        *("--sourcetree", prefix / "src", "--dkmstree", tmp_path / "built"),
        *("--kernelsourcedir", headers, "-k", headers.name.removeprefix("linux-headers-")),
    )
    assert list((tmp_path / "built").rglob("vesper.ko"))
