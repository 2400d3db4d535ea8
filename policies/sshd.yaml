# OpenSSH's server, on Linux.
# It has been run against Debian 12's package, and enforces.
version: 1
apps:
  - name: sshd
    path: /usr/sbin/sshd
    children: allow # It is there to start its users' programs.
    libraries: block
