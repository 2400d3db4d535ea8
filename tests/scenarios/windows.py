"""The NT-shaped guest with vesperd attached, running the acceptance kit's programs."""

from contextlib import contextmanager
from dataclasses import dataclass

from lab import daemon, nt
from lab.machine import GUEST, power_on
from lab.nt.kit import COMMAND, DRIVER, FILES, install_profile, standin
from scenarios.harness import Outcome
from windows.symbols import SUPPORTED

# The case and the slashes are not those of the guest's own paths.
POLICY = r"""
version: 1
apps:
  - {name: block, path: 'c:\apps\BLOCK\*.exe'}
  - {name: allow, path: 'C:/Apps/allow/*', exploit: allow, injection: allow, hooks: allow}
  - {name: audit, path: 'C:\Apps\audit\*', exploit: audit, injection: audit, hooks: audit}
  - {name: kill, path: 'C:\Apps\kill\*', exploit: kill, injection: kill, hooks: kill}
  - {name: jit, path: '**\jit\standin.exe', jit: allow}
  - {name: excused, path: '%SystemDrive%\Apps\excused\*'}
  - {name: engine, path: 'C:\Apps\engine\*', jit: engine}
  - {name: engines, path: 'C:\Apps\engines\*', jit: engine, engines: LIBRARY.dll}
  - {name: confined, path: 'C:\Apps\confined\*', children: block, libraries: block}
exceptions:
  - {app: confined, protection: children, target: {path: 'C:\Apps\block\*.exe'}, reason: A helper}
  - {app: confined, protection: libraries, target: {path: 'C:\Apps\confined\*'}, reason: Its own}
  - app: excused
    protection: hooks
    source: {module: 'C:\Apps\excused\standin.exe'}
    target: {module: ntdll.dll, exports: [NtMapViewOfSection], max_bytes: 16}
    reason: An inline hook
  - app: excused
    protection: hooks
    target: {module: standin.exe, imports: [QueueUserAPC]}
    reason: A replaced import
  - app: excused
    protection: injection
    acts: [queue_apc]
    source: {process: 'C:\Apps\free\standin.exe', parent: true}
    reason: A broker
"""
KILLED = 0xC0000409
PROFILES = {"own": None, **{path.name[:8]: path for path in SUPPORTED}}

MODES = {
    f"{'shadow' if shadow else 'flat'}-agent-{'on' if agent else 'off'}": (shadow, agent)
    for shadow in (True, False)
    for agent in (True, False)
}


def profile_path(name):
    return PROFILES[name] or nt.own_profile()


@dataclass
class Windows:
    guest: nt.NtGuest
    vesperd: daemon.Daemon

    def outcome(self, result):
        return Outcome(result.status, result.text.splitlines(), self.vesperd.new_alerts())

    def run(self, folder, arguments):
        return self.outcome(self.guest.run(f"{standin(folder)} {arguments}"))

    def inject(self, route, victim):
        return self.run("free", f"injection {route} {standin(victim)}")


@contextmanager
def bare_host():
    with power_on() as lab:
        daemon.install(lab)
        lab.dom0.check(f"xl pause {GUEST}")  # Nothing else is to take the emulated CPU.
        yield lab


@contextmanager
def booted(lab, profile="own", *, kva_shadow=True, seed=1):
    path = profile_path(profile)
    install_profile(lab, path)
    with nt.boot(lab, path, kva_shadow=kva_shadow, files=FILES, seed=seed) as guest:
        yield guest


@contextmanager
def attached(lab, guest, agent=True):
    with daemon.protect(lab, POLICY, agent, COMMAND) as vesperd:
        yield Windows(guest, vesperd)


@contextmanager
def protected_windows(lab, profile, kva_shadow, agent):
    """The driver is loaded in both modes. With the agent off, vesperd refuses its offer."""
    seed = 1 + 2 * kva_shadow + agent
    with booted(lab, profile, kva_shadow=kva_shadow, seed=seed) as guest:
        with attached(lab, guest, agent) as windows:
            guest.load_driver(DRIVER)
            yield windows
            counters = windows.vesperd.counters()
            assert (counters["agent"], counters["agent_filtered"] > 0) == (agent, agent)
            assert guest.integrity_ok()
        assert guest.integrity_ok()
        guest.unload_driver()
