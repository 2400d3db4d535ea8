"""Debian's kernel, which both dom0 and the guest run, and initramfs images for it."""

import lzma
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lab import debian
from lab.host import cached, install, run


@dataclass(frozen=True)
class Kernel:
    folder: Path

    @property
    def bzimage(self) -> Path:
        return next(self.folder.glob("root/boot/vmlinuz-*"))

    @property
    def vmlinux(self) -> Path:
        return self.folder / "vmlinux"

    @property
    def busybox(self) -> Path:
        return self.folder / "root/bin/busybox"

    def pack_initramfs(self, root: Path, init: Path, modules: Iterable[str], image: Path) -> None:
        """Pack `root` with a shell, `init`, and `modules` named in the order of loading."""
        install(self.busybox, root / "bin/busybox")
        install(init, root / "init")
        (root / "init").chmod(0o755)
        for number, module in enumerate(self._with_dependencies(modules)):
            install(module, root / "modules" / f"{number:02}-{module.name}")
        names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
        cpio = ("cpio", "-o", "-H", "newc", "-R", "0:0", "--quiet")
        image.write_bytes(run(*cpio, cwd=root, stdin=names.encode()))

    def _with_dependencies(self, names: Iterable[str]) -> list[Path]:
        files = {path.stem: path for path in self.folder.rglob("*.ko")}
        ordered: list[Path] = []

        def visit(name: str) -> None:
            if name and files[name] not in ordered:
                for needed in re.findall(rb"\0depends=([^\0]*)", files[name].read_bytes()):
                    for other in needed.decode().split(","):
                        visit(other)
                ordered.append(files[name])

        for name in names:
            visit(name)
        return ordered


def fetch() -> Kernel:
    packages = [debian.kernel_package(), "busybox-static"]

    def make(folder: Path) -> None:
        debian.unpack(packages, folder / "root")
        kernel = Kernel(folder)
        image = kernel.bzimage.read_bytes()
        payload = image[image.index(b"\xfd7zXZ\0") :]
        kernel.vmlinux.write_bytes(lzma.LZMADecompressor().decompress(payload))

    inputs = [Path(__file__), *debian.versions(packages)]
    return Kernel(cached("kernel", "fetching Debian's kernel", inputs, make))
