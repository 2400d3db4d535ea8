"""The Windows agent's packages: an MSI, and an ISO that holds it. See docs/agent.md."""

import argparse
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from ssl import cert_time_to_seconds
from string import Template
from typing import NamedTuple, Self

from dist.common import ROOT, BuildError, epoch, run

SOURCE = ROOT / "installer/agent"
INF = ROOT / "agent-driver/windows/vesper.inf"
PASSPHRASE_VARIABLE = "VESPER_SIGN_PASSPHRASE"
TOKEN = "pkcs11:"
PRODUCT = "Vesper Agent"

# A custom action's type: a DLL's, in the script, for rollback, as SYSTEM, its result ignored.
ROLLBACK_ACTION = 0x1 | 0x400 | 0x100 | 0x800 | 0x40
# The summary's package code and its two dates, as a table to import.
SUMMARY = """\
PropertyId\tValue
i2\tl255
_SummaryInformation\tPropertyId
9\t{{{package}}}
12\t{when}
13\t{when}
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("signing the Windows agent (docs/agent.md)")
    group.add_argument("--sign-key", metavar="KEY", help="a PEM or PKCS#12 file, or a pkcs11: URI")
    group.add_argument(
        "--sign-cert",
        metavar="CERT",
        help="the key's certificate and chain in PEM, or a pkcs11: URI; not for PKCS#12",
    )
    group.add_argument(
        "--sign-module", metavar="FILE", type=Path, help="the token's PKCS#11 library"
    )
    group.add_argument(
        "--sign-passphrase-file",
        metavar="FILE",
        type=Path,
        help=f"holds the key's passphrase or PIN; otherwise ${PASSPHRASE_VARIABLE} does",
    )
    group.add_argument("--timestamp-url", metavar="URL", help="an RFC 3161 timestamp server")
    group.add_argument(
        "--signed-driver",
        metavar="FILE",
        type=Path,
        help="vesper.sys as Microsoft returned it, to be packaged unchanged",
    )


class Signature(NamedTuple):
    subject: str
    not_before: str
    not_after: str
    intact: bool


def signatures(file: Path) -> list[Signature]:
    """What a file's signatures say. Whether to trust the signers is for Windows to decide."""
    # With no roots it fails before it would fetch a revocation list. Only the report is of use.
    report = subprocess.run(
        ["osslsigncode", "verify", "-CAfile", os.devnull, "-TSA-CAfile", os.devnull, "-in", file],
        capture_output=True,
        check=False,
    ).stdout.decode(errors="replace")
    found = re.findall(
        r"Current message digest *: (\w+).*?Calculated message digest *: (\w+)"
        r"(?:.*?Subject *: ([^\n]*).*?notBefore *: ([^\n]*).*?notAfter *: ([^\n]*))?",
        report,
        re.S,
    )
    # The report stops short of the signer when the digests differ.
    return [
        Signature(subject, start, end, signed == actual)
        for signed, actual, subject, start, end in found
    ]


def readable(option: str, name: str | Path) -> Path:
    path = Path(name).absolute()
    if path.is_dir() or not os.access(path, os.R_OK):
        raise BuildError(f"{option}: cannot read {name}")
    return path


@dataclass(frozen=True)
class Key:
    """A key, as osslsigncode's options name it."""

    options: tuple[str | Path, ...]
    passphrase: bytes = field(repr=False)
    timestamp_url: str | None

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Self:
        if arguments.sign_passphrase_file:
            file = readable("--sign-passphrase-file", arguments.sign_passphrase_file)
            passphrase = file.read_bytes().rstrip(b"\r\n")
        else:
            passphrase = os.fsencode(os.environ.get(PASSPHRASE_VARIABLE, ""))
        url = arguments.timestamp_url
        if url and not url.startswith(("http://", "https://")):
            raise BuildError(f"--timestamp-url: {url} is not an http or https URL")
        options = key_options(arguments.sign_key, arguments.sign_cert, arguments.sign_module)
        # A token locks itself after a few wrong PINs, and an empty one would count.
        if arguments.sign_key.startswith(TOKEN) and not passphrase:
            raise BuildError(f"give the PIN in --sign-passphrase-file or ${PASSPHRASE_VARIABLE}")
        key = cls(options, passphrase, url)
        key.rehearse()
        return key

    def rehearse(self) -> None:
        """Sign a trifle, so that a wrong passphrase or a dead server shows before the build."""
        with tempfile.TemporaryDirectory() as scratch:
            trifle = Path(scratch, "trifle.cab")
            run("gcab", "--create", "--nopath", trifle, INF)
            try:
                self.sign(trifle)
            except BuildError as error:
                raise BuildError(
                    "cannot sign: check the key, its certificate, any timestamp server, and the "
                    f"passphrase (--sign-passphrase-file or ${PASSPHRASE_VARIABLE})\n{error}"
                ) from None
            (signature,) = signatures(trifle)
        start, end = map(cert_time_to_seconds, (signature.not_before, signature.not_after))
        if not start <= time.time() <= end:
            raise BuildError(
                f"the certificate of {signature.subject} has expired or is not yet valid"
            )

    def sign(self, file: Path) -> None:
        signed = file.with_name("signed-" + file.name)
        run(
            *("osslsigncode", "sign", *self.options, "-h", "sha256", "-n", PRODUCT),
            # Told of no passphrase at all, OpenSSL would wait at a prompt.
            *(("-readpass", "/dev/stdin") if self.passphrase else ("-pass", "")),
            *(("-ts", self.timestamp_url) if self.timestamp_url else ()),
            *("-in", file, "-out", signed),
            stdin=self.passphrase,
        )
        signed.replace(file)


def key_options(key: str, certificate: str | None, module: Path | None) -> tuple[str | Path, ...]:
    if key.startswith(TOKEN):
        if not (module and certificate):
            raise BuildError("a key in a token needs --sign-module and --sign-cert")
        if "pin-value=" in key + certificate:
            raise BuildError("other users can read a PIN in a URI; use --sign-passphrase-file")
        token = ("-pkcs11module", readable("--sign-module", module), "-key", key)
        if certificate.startswith(TOKEN):
            return (*token, "-pkcs11cert", certificate)
        return (*token, "-certs", readable("--sign-cert", certificate))
    if module:
        raise BuildError("--sign-module needs a pkcs11: URI as --sign-key")
    file = readable("--sign-key", key)
    if certificate:
        return ("-key", file, "-certs", readable("--sign-cert", certificate))
    if b"-----BEGIN" in file.read_bytes():
        raise BuildError("a PEM key needs --sign-cert")
    return ("-pkcs12", file)


def check_signed_driver(file: Path) -> None:
    image = file.read_bytes()
    header = int.from_bytes(image[0x3C:0x40], "little")
    x64, native = b"PE\0\0\x64\x86", b"\1\0"
    if not (image.startswith(x64, header) and image.startswith(native, header + 92)):
        raise BuildError(f"--signed-driver: {file} is not a driver for x64 Windows")
    found = signatures(file)
    if not found:
        raise BuildError(f"--signed-driver: {file} has no signature")
    if not all(signature.intact for signature in found):
        raise BuildError(f"--signed-driver: {file} was changed after it was signed")


@dataclass(frozen=True)
class Signing:
    key: Key | None = None
    signed_driver: Path | None = None

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Self | None:
        """None if nothing is to be signed. Raises BuildError if signing would fail later."""
        for option in ("sign_cert", "sign_module", "sign_passphrase_file", "timestamp_url"):
            if getattr(arguments, option) and not arguments.sign_key:
                raise BuildError(f"--{option.replace('_', '-')} needs --sign-key")
        # An unset variable in a release script must not give an unsigned release.
        if arguments.sign_key == "":
            raise BuildError("--sign-key is empty")
        driver = None
        if arguments.signed_driver:
            driver = readable("--signed-driver", arguments.signed_driver)
            check_signed_driver(driver)
        key = Key.from_arguments(arguments) if arguments.sign_key else None
        return cls(key, driver) if key or driver else None


def next_version(version: str) -> str:
    """Windows Installer compares three numbers of limited size, and would ignore a fourth."""
    parts = re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", version)
    if not parts or max(int(parts[1]), int(parts[2])) > 255 or int(parts[3]) >= 65535:
        raise BuildError(f"an MSI cannot have version {version}: it must be within 255.255.65534")
    return f"{parts[1]}.{parts[2]}.{int(parts[3]) + 1}"


def date(*files: Path) -> None:
    when = epoch()
    for file in files:
        os.utime(file, (when, when))


def environment() -> dict[str, str]:
    return {"SOURCE_DATE_EPOCH": str(epoch()), "TZ": "UTC"}


def compile_actions(dll: Path) -> None:
    run(
        *("x86_64-w64-mingw32-gcc", "-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror"),
        *("-D_WIN32_WINNT=0x0A00", "-shared", "-s", SOURCE / "service.c", "-lmsi", "-o", dll.name),
        "-Wl,--no-insert-timestamp,--nxcompat,--dynamicbase,--high-entropy-va",
        cwd=dll.parent,
    )


def write_msi(msi: Path, driver: Path, actions: Path, version: str) -> str:
    """Returns the product code, which changes whenever the contents do."""
    recipe = SOURCE / "agent.wxs"
    inputs = b"".join(file.read_bytes() for file in (driver, actions, recipe, Path(__file__)))
    identity = hashlib.sha256(version.encode() + inputs).hexdigest()
    product, package, component = (
        str(uuid.uuid5(uuid.UUID(identity[:32]), use)).upper()
        for use in ("product", "package", "component")
    )
    variables = {
        "Version": version,
        "NextVersion": next_version(version),
        "Folder": f"{version}-{identity[:8]}",
        "ProductCode": product,
        "ComponentCode": component,
    }
    date(driver)
    defines = [word for name, value in variables.items() for word in ("-D", f"{name}={value}")]
    run("wixl", "-a", "x64", *defines, "-o", msi, recipe, cwd=driver.parent, env=environment())
    for action in ("RestoreDriver", "ReleaseDriver"):
        query = f"UPDATE `CustomAction` SET `Type` = {ROLLBACK_ACTION} WHERE `Action` = '{action}'"
        run("msibuild", msi, "-q", query)
    # wixl makes up a package code, and Windows refuses an installed product under another one.
    summary = driver.with_name("summary.idt")
    when = time.strftime("%Y/%m/%d %H:%M:%S", time.gmtime(epoch()))
    write_text(summary, SUMMARY.format(package=package, when=when))
    run("msibuild", msi, "-i", summary, env=environment())
    return f"{{{product}}}"


def write_text(file: Path, text: str) -> None:
    file.write_text(text, encoding="ascii", errors="replace", newline="\r\n")


def write_submission(folder: Path, driver: Path, version: str, key: Key | None) -> None:
    """The driver package, loose for the HLK and in a cabinet for attestation."""
    # Microsoft takes no file at the root of a cabinet.
    package = folder / "vesper"
    package.mkdir(parents=True)
    shutil.copyfile(driver, package / "vesper.sys")
    stamp = f"{time.strftime('%m/%d/%Y', time.gmtime(epoch()))},{version}.0"
    write_text(
        package / INF.name, re.sub(r"(?m)^(DriverVer *= *).*", rf"\g<1>{stamp}", INF.read_text())
    )
    date(*package.iterdir())
    files = ("vesper/vesper.inf", "vesper/vesper.sys")
    run("gcab", "--create", "--zip", "vesper.cab", *files, cwd=folder, env=environment())
    if key:
        key.sign(folder / "vesper.cab")


def write_iso(iso: Path, folder: Path) -> None:
    date(folder, *folder.rglob("*"))
    run(
        *("xorriso", "-as", "mkisofs", "-J", "-r", "-V", "VESPER_AGENT", "-o", iso, folder),
        env=environment(),
    )


def status(driver: Path, signing: Signing) -> str:
    """What Windows will make of the packages."""
    signers = " and ".join(signature.subject for signature in signatures(driver))
    if not signers:
        return "The driver is UNSIGNED. Windows will not load it, so this MSI will not install."
    text = f"The driver is signed by {signers}."
    if "O=Microsoft Corporation" not in signers:
        text += " That is not Microsoft, so Windows will load it only in test-signing mode."
    if not signing.key:
        text += " The MSI is unsigned."
    elif not signing.key.timestamp_url:
        text += " With no timestamp, the key's signatures expire with its certificate."
    return text


def without_signature(file: Path) -> bytes:
    bare = file.with_name("bare-" + file.name)
    run("osslsigncode", "remove-signature", "-in", file, "-out", bare)
    return bare.read_bytes()


def build(driver: Path, version: str, signing: Signing | None, out: Path) -> list[Path]:
    """Write the MSI and the ISO into `out`, and say on stderr how they are signed."""
    signing = signing or Signing()
    key = signing.key
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        disc = work / "disc"
        disc.mkdir()
        packaged, actions = work / "vesper.sys", work / "service.dll"
        msi, iso = disc / "vesper-agent.msi", work / "vesper-agent.iso"

        shutil.copyfile(signing.signed_driver or driver, packaged)
        if not signing.signed_driver:
            if key:
                key.sign(packaged)
            write_submission(disc / "submission", packaged, version, key)
        compile_actions(actions)
        if key:
            key.sign(actions)
        product = write_msi(msi, packaged, actions, version)
        if key:
            key.sign(msi)

        verdict = status(packaged, signing)
        # Not an error: it may have been built with the WDK, to have symbols to submit.
        if signing.signed_driver and without_signature(packaged) != driver.read_bytes():
            verdict += f" It is not the driver that was built for version {version}."
        readme = Template((SOURCE / "README.txt").read_text())
        write_text(
            disc / "README.txt",
            readme.substitute(version=version, product=product, status=textwrap.fill(verdict, 78)),
        )
        write_text(disc / "LICENSE.txt", (ROOT / "LICENSE").read_text())
        write_iso(iso, disc)

        out.mkdir(parents=True, exist_ok=True)
        written = [
            shutil.copyfile(file, out / f"vesper-agent-{version}{file.suffix}")
            for file in (msi, iso)
        ]
    print(f"vesper-agent: {verdict}", file=sys.stderr)
    return written
