"""The agent's MSI under Wine's msiexec, and its signatures under osslsigncode."""

import argparse
import http.server
import re
import shutil
import subprocess
import threading
from pathlib import Path
from typing import NamedTuple

import pytest

from dist import agent
from dist.common import BuildError, run
from windows.paths import BUILD, KIT
from windows.wine import installed

# One worker, so that the packages and Wine's prefix are made once.
pytestmark = pytest.mark.xdist_group("agent-msi")

DRIVER = KIT / "vesper.sys"
PASSPHRASE = "throwaway passphrase"
SERVICE = r"HKLM\System\CurrentControlSet\Services\vesper"
WINDOWS = r"HKLM\Software\Microsoft\Windows NT\CurrentVersion"
UNINSTALL = r"HKLM\Software\Microsoft\Windows\CurrentVersion\Uninstall"
INSTALL_FAILURE = 1603 % 256
LOADED, UNLOADED = "no appliance", "unloaded"
SOFT_TOKEN = "/usr/lib/softhsm/libsofthsm2.so"

# Wine checks no signatures, so this answers as Windows does to a bad one.
REFUSED_DRIVER = b"long DriverEntry(void) { return 0xC0000428; }"


class Signer(NamedTuple):
    key: Path
    certificate: Path

    @property
    def options(self):
        return "--sign-key", self.key, "--sign-cert", self.certificate


class Package(NamedTuple):
    msi: Path
    iso: Path


def make_signer(folder, name, usage="codeSigning"):
    signer = Signer(folder / f"{name}.key", folder / f"{name}.pem")
    run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"),
        *("-addext", f"extendedKeyUsage=critical,{usage}"),
        *("-keyout", signer.key, "-out", signer.certificate),
    )
    return signer


def signing(*options):
    parser = argparse.ArgumentParser()
    agent.add_arguments(parser)
    return agent.Signing.from_arguments(parser.parse_args(map(str, options)))


def build(out, version, *options, driver=DRIVER):
    return Package(*agent.build(driver, version, signing(*options), out))


def unpack(package, folder):
    """The ISO's files, and beside them the two that its MSI holds."""
    run("xorriso", "-osirrox", "on", "-indev", package.iso, "-extract", "/", folder)
    run("chmod", "-R", "u+w", folder)
    msi = folder / "vesper-agent.msi"
    (folder / "service.dll").write_bytes(run("msiinfo", "extract", msi, "Binary.Service"))
    (folder / "files.cab").write_bytes(run("msiinfo", "extract", msi, "files.cab"))
    run("gcab", "--extract", "files.cab", cwd=folder)
    return folder


def verify(file, signer, *options):
    command = ["osslsigncode", "verify", "-CAfile", signer.certificate, *options, "-in", file]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def tamper(file, copy, text):
    data = file.read_bytes()
    assert text in data
    copy.write_bytes(data.replace(text, bytes([text[0] ^ 1]) + text[1:], 1))
    return copy


@pytest.fixture(scope="module", autouse=True)
def _environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv(agent.PASSPHRASE_VARIABLE, raising=False)
        patch.setenv("SOURCE_DATE_EPOCH", "1700000000")
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("agent")


@pytest.fixture(scope="module")
def signer(folder):
    return make_signer(folder, "publisher")


@pytest.fixture(scope="module")
def stranger(folder):
    return make_signer(folder, "stranger")


@pytest.fixture(scope="module")
def first(folder, signer):
    return build(folder / "first", "1.9.0", *signer.options)


@pytest.fixture(scope="module")
def disc(folder, first):
    return unpack(first, folder / "disc")


@pytest.fixture(scope="module")
def second(folder):
    return build(folder / "second", "1.10.0")


@pytest.fixture(scope="module")
def countersigned(folder, signer, stranger):
    """The first's version again, with a driver that someone else has signed."""
    driver = folder / "returned.sys"
    shutil.copyfile(DRIVER, driver)
    signing(*stranger.options).key.sign(driver)
    options = (*signer.options, "--signed-driver", driver)
    return build(folder / "countersigned", "1.9.0", *options), driver


@pytest.fixture(scope="module")
def refused(folder):
    driver = folder / "refused.sys"
    run(
        *("x86_64-w64-mingw32-gcc", "-xc", "-", "-shared", "-nostdlib", "-o", driver),
        "-Wl,--subsystem,native,--entry,DriverEntry",
        stdin=REFUSED_DRIVER,
    )
    return build(folder / "refused", "2.0.0", driver=driver)


def failing_late(package, folder):
    """A copy that fails once the driver has started, by an action that is given no state."""
    msi = shutil.copyfile(package.msi, folder / "failing.msi")
    for query in [
        "INSERT INTO `CustomAction` (`Action`, `Type`, `Source`, `Target`)"
        " VALUES ('Fail', 3073, 'Service', 'Apply')",
        "INSERT INTO `InstallExecuteSequence` (`Action`, `Sequence`) VALUES ('Fail', 5950)",
    ]:
        run("msibuild", msi, "-q", query)
    return Package(msi, package.iso)


class Outcome(NamedTuple):
    status: int
    driver_said: list[str]
    log: str


class Machine:
    def __init__(self, wine):
        self.wine = wine
        self.set_build(17763)
        # Wine creates this on first use, as it does the empty keys that `contents` leaves out.
        (wine.drive / "windows/Installer").mkdir(exist_ok=True)

    def do(self, *command):
        result = self.wine.run(*command)
        assert result.status == 0, result
        return result.output

    def set_build(self, number):
        self.do("reg", "add", WINDOWS, "/v", "CurrentBuildNumber", "/d", str(number), "/f")

    def msiexec(self, verb, package, *properties):
        log = self.wine.drive.parent / "msiexec.log"
        name = f"Z:{package.msi}".replace("/", "\\")
        result = self.wine.run("msiexec", verb, name, "/qn", "/l*v", log.name, *properties)
        said = re.findall(f"vesper: ({LOADED}|{UNLOADED})", result.debug)
        return Outcome(result.status, said, log.read_text(errors="replace"))

    def succeed(self, verb, package, *properties):
        outcome = self.msiexec(verb, package, *properties)
        assert outcome.status == 0, outcome.log
        return outcome.driver_said

    def running_driver(self):
        assert "RUNNING" in self.do("sc", "query", "vesper")
        values = dict(re.findall(r"(\w+) +REG_\w+ +(.*)\r", self.do("reg", "query", SERVICE)))
        assert (values["Type"], values["Start"]) == ("0x1", "0x2")
        return self.wine.drive / values["ImagePath"].removeprefix("\\??\\C:\\").replace("\\", "/")

    def drivers(self):
        return list(self.wine.drive.glob("Program Files/**/vesper.sys"))

    def products(self):
        """The version of each, by product code."""
        listing = self.wine.run("reg", "query", UNINSTALL, "/s").output
        return dict(re.findall(r"(?s)Uninstall\\({.*?}).*?DisplayVersion +REG_SZ +(\S+)", listing))

    def versions(self):
        return list(self.products().values())

    def contents(self):
        """Every file and folder, and every key and value of the machine's registry."""
        found = {str(path.relative_to(self.wine.drive)) for path in self.wine.drive.rglob("*")}
        export = self.wine.drive.parent / "machine.reg"
        self.do("reg", "export", "HKLM", export.name, "/y")
        for block in export.read_text("utf-16").split("\n\n"):
            key, *values = block.strip().split("\n")
            installers_own = not values and re.search(r"\\Installer(\\[\w-]{1,12})*]", key)
            # Wine rewrites these whenever it starts a service or a desktop.
            volatile = re.search(r"\\Control\\(ServiceCurrent|Video)\b", key)
            if not installers_own and not volatile:
                found |= {key, *(key + value for value in values)}
        return found


@pytest.fixture(scope="module")
def shared_machine():
    with installed(BUILD) as wine:
        yield Machine(wine)


@pytest.fixture
def machine(shared_machine):
    """Removes what a test leaves installed, so that one failure does not cause the next."""
    yield shared_machine
    for product in shared_machine.products():
        shared_machine.do("msiexec", "/x", product, "/qn")


def test_msi_installs_upgrades_and_removes_with_nothing_left(machine, first, second, disc):
    before = machine.contents()
    assert machine.succeed("/i", first) == [LOADED]
    assert machine.running_driver().read_bytes() == (disc / "vesper.sys").read_bytes()
    # Deployment tools run the same package again.
    machine.succeed("/i", first)

    assert machine.succeed("/i", second) == [UNLOADED, LOADED]
    downgrade = machine.msiexec("/i", first)
    assert (downgrade.status, downgrade.driver_said) == (INSTALL_FAILURE, [])
    assert machine.drivers() == [machine.running_driver()]
    assert machine.drivers()[0].read_bytes() == DRIVER.read_bytes()
    assert machine.versions() == ["1.10.0"]

    assert machine.succeed("/x", second) == [UNLOADED]
    assert machine.contents() ^ before == set()


def test_same_version_with_another_signature_replaces_the_driver(machine, first, countersigned):
    package, driver = countersigned
    machine.succeed("/i", first)
    assert machine.succeed("/i", package) == [UNLOADED, LOADED]
    assert [file.read_bytes() for file in machine.drivers()] == [driver.read_bytes()]
    assert machine.versions() == ["1.9.0"]


def test_repair_restores_the_file_and_the_service(machine, second):
    machine.succeed("/i", second)
    # Wine does not implement msiexec /f, which is short for this.
    repair = ("REINSTALL=ALL", "REINSTALLMODE=amus")
    assert machine.succeed("/i", second, *repair) == [UNLOADED, LOADED]
    machine.do("net", "stop", "vesper")
    machine.do("sc", "delete", "vesper")
    machine.drivers()[0].unlink()
    assert machine.succeed("/i", second, *repair) == [LOADED]
    assert machine.running_driver().read_bytes() == DRIVER.read_bytes()


def test_failed_install_leaves_nothing_and_says_why(machine, second, refused, tmp_path):
    before = machine.contents()
    outcome = machine.msiexec("/i", refused)
    assert outcome.status == INSTALL_FAILURE
    assert re.search("Cannot start the driver vesper.sys: error 577.*test signing", outcome.log)
    outcome = machine.msiexec("/i", failing_late(second, tmp_path))
    assert (outcome.status, outcome.driver_said) == (INSTALL_FAILURE, [LOADED, UNLOADED])
    # Wine's rollback empties its own key for each component, but does not delete it.
    emptied = re.compile(r".*\\Installer\\UserData\\S-1-5-18\\Components\\\w+]")
    assert [entry for entry in machine.contents() ^ before if not emptied.fullmatch(entry)] == []


def test_failed_upgrade_leaves_the_old_driver_running(machine, first, second, refused, tmp_path):
    machine.succeed("/i", first)
    old = machine.running_driver()
    for package, said in [
        (refused, [UNLOADED, LOADED]),
        (failing_late(second, tmp_path), [UNLOADED, LOADED] * 2),
    ]:
        outcome = machine.msiexec("/i", package)
        assert (outcome.status, outcome.driver_said) == (INSTALL_FAILURE, said)
        assert machine.drivers() == [machine.running_driver()] == [old]
    assert machine.versions() == ["1.9.0"]

    assert machine.msiexec("/i", refused, "DISABLEROLLBACK=1").status == INSTALL_FAILURE
    assert machine.running_driver() == old


def test_windows_that_is_too_old_is_refused(machine, second):
    machine.set_build(9600)
    outcome = machine.msiexec("/i", second)
    machine.set_build(17763)
    assert (outcome.status, outcome.driver_said) == (INSTALL_FAILURE, [])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("vesper.sys", b"no appliance"),
        ("service.dll", b"OpenServiceW"),
        ("vesper-agent.msi", b"ReallySuppress"),
        ("submission/vesper.cab", b"vesper.inf"),
    ],
)
def test_signature_holds_until_a_byte_changes(disc, signer, stranger, tmp_path, name, text):
    file = disc / name
    verified = verify(file, signer)
    assert verified.returncode == 0, verified.stdout
    assert re.search("Message digest algorithm *: SHA256", verified.stdout)
    assert verify(file, stranger).returncode != 0
    assert verify(tamper(file, tmp_path / file.name, text), signer).returncode != 0


def test_iso_holds_the_msi_and_a_submission_of_this_version(first, disc, tmp_path):
    assert [file.name for file in first] == ["vesper-agent-1.9.0.msi", "vesper-agent-1.9.0.iso"]
    assert b"Volume Id    : VESPER_AGENT\n" in run("xorriso", "-indev", first.iso, "-pvd_info")
    assert (disc / "vesper-agent.msi").read_bytes() == first.msi.read_bytes()
    properties = run("msiinfo", "export", first.msi, "Property").decode()
    readme = " ".join((disc / "README.txt").read_text().split())
    assert "/x " + re.search(r"ProductCode\t(\S+)", properties)[1] in readme
    assert "only in test-signing mode" in readme

    run("gcab", "--extract", disc / "submission/vesper.cab", cwd=tmp_path)
    assert (tmp_path / "vesper/vesper.sys").read_bytes() == (disc / "vesper.sys").read_bytes()
    inf = (tmp_path / "vesper/vesper.inf").read_text()
    assert re.search(r"(?m)^DriverVer *= \d\d/\d\d/\d{4},1\.9\.0\.0$", inf)


def test_unsigned_build_says_so_and_is_reproducible(second, tmp_path, capsys):
    again = build(tmp_path, "1.10.0")
    assert "UNSIGNED. Windows will not load it" in capsys.readouterr().err
    assert "UNSIGNED" in (unpack(again, tmp_path / "disc") / "README.txt").read_text()
    assert again.iso.read_bytes() == second.iso.read_bytes()


def test_signed_driver_of_another_build_is_pointed_out(countersigned, tmp_path, capsys):
    package, driver = countersigned
    warning = "not the driver that was built"
    readme = (unpack(package, tmp_path / "disc") / "README.txt").read_text()
    assert warning not in " ".join(readme.split())
    other = tamper(DRIVER, tmp_path / "other.sys", b"no appliance")
    build(tmp_path, "1.9.0", "--signed-driver", driver, driver=other)
    assert warning in capsys.readouterr().err


def assert_signs(options, signer, tmp_path, *checks):
    file = shutil.copyfile(DRIVER, tmp_path / "vesper.sys")
    signing(*options).key.sign(file)
    verified = verify(file, signer, *checks)
    assert verified.returncode == 0, verified.stdout
    return verified.stdout


@pytest.mark.parametrize("form", ["PEM", "PKCS#12"])
def test_locked_key_needs_its_passphrase_which_is_in_no_argv(signer, tmp_path, monkeypatch, form):
    key, secret = tmp_path / "locked", tmp_path / "secret"
    secret.write_text(PASSPHRASE + "\n")
    if form == "PEM":
        command = ("pkey", "-aes256", "-in", signer.key)
        options = ("--sign-key", key, "--sign-cert", signer.certificate)
    else:
        command = ("pkcs12", "-export", "-inkey", signer.key, "-in", signer.certificate)
        options = ("--sign-key", key)
    run("openssl", *command, "-passout", f"file:{secret}", "-out", key)
    with pytest.raises(BuildError, match="cannot sign"):
        signing(*options)

    commands = []
    monkeypatch.setattr(agent, "run", lambda *a, **k: commands.append(a) or run(*a, **k))
    options += ("--sign-passphrase-file", secret)
    assert_signs(options, signer, tmp_path)
    assert "osslsigncode" in str(commands)
    assert PASSPHRASE not in str([commands, signing(*options)])


def test_key_may_be_in_a_token(signer, tmp_path, monkeypatch):
    config = tmp_path / "softhsm2.conf"
    config.write_text(f"directories.tokendir = {tmp_path}\n")
    monkeypatch.setenv("SOFTHSM2_CONF", str(config))
    token = ("softhsm2-util", "--label", "ev", "--pin", "1234")
    run(*token, "--init-token", "--free", "--so-pin", "5678")
    run(*token, "--import", signer.key, "--token", "ev", "--id", "01")
    options = ("--sign-key", "pkcs11:token=ev;object=ev", "--sign-cert", signer.certificate)
    options += ("--sign-module", SOFT_TOKEN)
    with pytest.raises(BuildError, match="give the PIN"):
        signing(*options)
    monkeypatch.setenv(agent.PASSPHRASE_VARIABLE, "1234")
    assert_signs(options, signer, tmp_path)


def test_timestamp_comes_from_the_given_server(signer, tmp_path, monkeypatch):
    clock = make_signer(tmp_path, "clock", "timeStamping")
    config = tmp_path / "tsa.conf"
    config.write_text(
        f"[tsa]\ndefault_tsa = ours\n[ours]\nserial = {tmp_path}/serial\n"
        "signer_digest = sha256\ndigests = sha256\ndefault_policy = 1.2.3\n"
    )

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            reply = run(
                *("openssl", "ts", "-reply", "-config", config, "-queryfile", "/dev/stdin"),
                *("-inkey", clock.key, "-signer", clock.certificate),
                stdin=self.rfile.read(int(self.headers["Content-Length"])),
            )
            self.send_response(200)
            self.send_header("Content-Type", "application/timestamp-reply")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = (*signer.options, "--timestamp-url", f"http://127.0.0.1:{server.server_port}/")
        try:
            report = assert_signs(options, signer, tmp_path, "-TSA-CAfile", clock.certificate)
            assert "Timestamp Server Signature verification: ok" in report
            config.write_text(config.read_text().replace("digests = sha256", "digests = sha512"))
            with pytest.raises(BuildError, match="cannot sign"):
                signing(*options)
        finally:
            server.shutdown()


def test_bad_options_are_refused_before_any_build(signer, stranger, disc, tmp_path):
    expired = tmp_path / "expired.pem"
    run(
        *("openssl", "x509", "-in", signer.certificate, "-key", signer.key),
        *("-days", "-1", "-out", expired),
    )
    changed = tamper(disc / "vesper.sys", tmp_path / "changed.sys", b"no appliance")
    token = ("--sign-module", SOFT_TOKEN, "--sign-cert", signer.certificate)
    for options, message in [
        (("--sign-cert", signer.certificate), "--sign-cert needs --sign-key"),
        (("--sign-key", ""), "is empty"),
        (("--sign-key", tmp_path / "absent"), "cannot read"),
        (("--sign-key", signer.key), "needs --sign-cert"),
        (("--sign-key", signer.key, "--sign-cert", stranger.certificate), "cannot sign"),
        (("--sign-key", signer.key, "--sign-cert", expired), "has expired"),
        ((*signer.options, "--timestamp-url", "clock"), "not an http"),
        (("--sign-key", "pkcs11:object=ev"), "needs --sign-module"),
        (("--sign-key", "pkcs11:object=ev?pin-value=1", *token), "can read a PIN"),
        (("--sign-key", signer.key, *token), "needs a pkcs11: URI"),
        (("--signed-driver", DRIVER), "has no signature"),
        (("--signed-driver", changed), "was changed"),
        (("--signed-driver", disc / "service.dll"), "not a driver"),
    ]:
        with pytest.raises(BuildError, match=message):
            signing(*options)


@pytest.mark.parametrize("version", ["1.2", "1.2.3.4", "1.2.3-rc1", "256.0.0", "1.0.65535"])
def test_version_that_windows_installer_cannot_compare_is_refused(tmp_path, version):
    with pytest.raises(BuildError, match="cannot have version"):
        build(tmp_path, version)
