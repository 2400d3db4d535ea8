"""The `dom0` and `guest` commands of `./dev lab shell`. Its arguments: SOCKET MACHINE WORD..."""

import json
import shlex
import signal
import socket
import sys


def main() -> int:
    address, machine, *words = sys.argv[1:]
    if not words:
        print(f"usage: {machine} PROGRAM [ARGUMENT...], or {machine} 'SCRIPT'", file=sys.stderr)
        return 2
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    script = words[0] if len(words) == 1 else shlex.join(words)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as lab:
        lab.connect(address)
        socket.send_fds(lab, [json.dumps([machine, script]).encode()], [0, 1, 2])
        status = lab.recv(1)
    return status[0] if status else 125


if __name__ == "__main__":
    sys.exit(main())
