"""The boot disc: Xen, and a dom0 that runs from its initramfs."""

import gzip
import shutil
from pathlib import Path

from lab import debian
from lab.host import BUILD, FILES, cached, install, libraries, run
from lab.kernel import Kernel

PACKAGES = (
    *("xen-hypervisor-4.17-amd64", "xen-utils-4.17", "xenstore-utils"),
    *("grub-xen-bin", "grub-common", "libdevmapper1.02.1"),
)
TOOLS = ("xl", "xenstored", "xen-init-dom0", "xenconsoled")
SAVE_HELPER = "usr/lib/xen-4.17/bin/libxl-save-helper"
MODULES = (
    *("xen-privcmd", "xenfs", "xen-evtchn", "xen-gntdev", "xen-blkback"),
    *("ata_piix", "crct10dif_generic", "crc64_rocksoft_generic", "sd_mod"),
)
XEN_OPTIONS = (
    "altp2m=1 ept=no-ad",  # What Vesper needs on any host.
    "apicv=0 no-real-mode iommu=off",  # What Bochs needs.
    "spec-ctrl=no xpti=false pv-l1tf=false bootscrub=0",  # Emulated time is dear.
    "dom0_mem=768M,max:768M dom0_max_vcpus=1 noreboot",
    "console=com1 com1=115200,8n1 console_timestamps=boot guest_loglvl=warning",
)
DOM0_OPTIONS = "console=hvc0 quiet mitigations=off nokaslr cryptomgr.notests"
# Xen would unpack a kernel itself and skip its decompressor, which is what randomises it.
GRUB_SCRIPT = """\
set root=(xen/xvda)
linux /boot/vmlinuz console=hvc0 quiet cryptomgr.notests
initrd /boot/initrd
boot
"""


def build(kernel: Kernel) -> Path:
    mailboxd = BUILD / "tests/lab/mailboxd"
    init = FILES / "dom0-init"

    def make(folder: Path) -> None:
        scratch = folder / "scratch"
        debs, root, disc = scratch / "debs", scratch / "root", scratch / "disc"
        scratch.mkdir()
        debian.unpack(PACKAGES, debs)
        install(mailboxd, root / "bin/mailboxd")
        tools = [debs / "usr/lib/xen-4.17/bin" / name for name in TOOLS]
        places = {tool: f"bin/{tool.name}" for tool in [*tools, debs / "usr/bin/xenstore"]}
        for tool, place in (places | {debs / SAVE_HELPER: SAVE_HELPER}).items():
            install(tool, root / place)
            for library in libraries(tool):
                install(library, root / library.relative_to("/"))
        lib = Path("lib/x86_64-linux-gnu")
        install("/" / lib / "libgcc_s.so.1", root / lib / "libgcc_s.so.1")  # xl cancels threads.
        (root / lib / "libxenstore.so").symlink_to("libxenstore.so.4")  # LibVMI opens this name.
        (scratch / "grub.cfg").write_text(GRUB_SCRIPT)
        run(
            *("env", f"LD_LIBRARY_PATH={debs / lib}:{debs / 'usr' / lib}"),
            *(
                debs / "usr/bin/grub-mkimage",
                "-O",
                "i386-xen_pvh",
                "-d",
                debs / "usr/lib/grub/i386-xen_pvh",
            ),
            *("-c", scratch / "grub.cfg", "-p", "/", "-o", root / "grub", "linux", "ext2"),
        )
        install(kernel.vmlinux, disc / "vmlinux")
        kernel.pack_initramfs(root, init, MODULES, disc / "initrd")
        xen = debs / "boot/xen-4.17-amd64.gz"
        (disc / "xen").write_bytes(gzip.decompress(xen.read_bytes()))
        modules = f"/xen {' '.join(XEN_OPTIONS)} --- /vmlinux {DOM0_OPTIONS} --- /initrd"
        master(disc, "mboot.c32", modules, folder / "boot.iso")
        shutil.rmtree(scratch)

    inputs = [Path(__file__), init, mailboxd, kernel.folder.name, *debian.versions(PACKAGES)]
    return cached("dom0", "building the Xen boot disc", inputs, make) / "boot.iso"


def master(disc: Path, kernel: str, options: str, iso: Path) -> None:
    """Make a bootable disc of a folder."""
    install(Path("/usr/lib/ISOLINUX/isolinux.bin"), disc / "isolinux/isolinux.bin")
    for name in ("ldlinux.c32", "mboot.c32", "libcom32.c32"):
        install(Path("/usr/lib/syslinux/modules/bios") / name, disc / "isolinux" / name)
    (disc / "isolinux/isolinux.cfg").write_text(
        f"default lab\nlabel lab\n kernel {kernel}\n append {options}\n"
    )
    run(
        *("xorriso", "-as", "mkisofs", "-quiet", "-o", iso, "-b", "isolinux/isolinux.bin"),
        *("-no-emul-boot", "-boot-load-size", "4", "-boot-info-table", disc),
    )
