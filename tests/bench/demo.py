"""`./dev demo`: three attacks, unprotected and protected, and then what the agent saves."""

import argparse

from bench.measure import MODES, in_mode, run_once
from bench.report import markdown
from bench.workloads import PROGRAMS
from lab import daemon, programs
from lab.host import LabError, run_main
from lab.machine import Lab, power_on

POLICY = """\
version: 1
apps:
  - name: victim
    path: /work/victim/standin
"""
ATTACKS = {
    "exploit": ("runs code from its heap", "victim/standin exploit heap"),
    "injection": (
        "is written to by another process",
        "./standin injection vector-write /work/victim/standin",
    ),
    "hooks": ("patches a function of libc", "victim/standin hooks store libc"),
}


def attack(lab: Lab, vesperd: daemon.Daemon | None) -> None:
    for name, (story, command) in ATTACKS.items():
        worked = lab.guest.check(f"cd /work; {command}").splitlines()[0] == "effect"
        print(f"  {name:<10} the victim {story}: {'TOOK EFFECT' if worked else 'stopped'}")
        alerts = vesperd.new_alerts() if vesperd else []
        for alert in alerts:
            print(f"  {'':<10} alert {alert['threat']['technique']['id'][0]}: {alert['message']}")
        expected = (False, [name]) if vesperd else (True, [])
        if (worked, [alert["rule"]["category"] for alert in alerts]) != expected:
            raise LabError(f"that is not what should have come of the {name} stand-in")


def main() -> int:
    argparse.ArgumentParser(prog="./dev demo", description=__doc__).parse_args()
    with power_on() as lab:
        daemon.install(lab)
        programs.install(lab, ["victim", "block"])
        print("\n1. Harmless stand-ins for three attacks, in a Linux guest on Xen, unprotected\n")
        attack(lab, None)

        print(f"\n2. The same, with vesperd attached from dom0 and this policy\n\n{POLICY}")
        with daemon.protect(lab, POLICY, agent=True) as vesperd:
            attack(lab, vesperd)

        program = PROGRAMS["python3"]
        print("\n3. A real program, protected with the in-guest agent off and on\n", flush=True)
        modes = {}
        for mode in MODES:
            with in_mode(lab, mode) as measured:
                run_once(lab, measured, program)
                modes[mode] = run_once(lab, measured, program)
        off, on = (modes[mode]["appliance_events"] for mode in MODES[1:])
        if not 0 < on < off:
            raise LabError(f"the agent saved nothing: {on} events with it, and {off} without")
        head = ["Program", "Events, agent off", "Events, agent on", "Removed"]
        head += ["Ticks, unprotected", "Ticks, agent off", "Ticks, agent on"]
        ticks = [f"{run['time'] / 1e6:,.1f}M" for run in modes.values()]
        print(
            markdown(
                [head, [program.command, f"{off:,}", f"{on:,}", f"{1 - on / off:.1%}", *ticks]]
            )
        )
        print("Events are the page-table faults that leave the guest for vesperd, on a warm run.")
        print("Ticks are emulated instructions, not cycles.")
    return 0


if __name__ == "__main__":
    run_main(main)
