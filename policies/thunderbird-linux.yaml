# Thunderbird on Linux.
# It has been run against Debian 12's package, and enforces.
version: 1
apps:
  - name: thunderbird-linux
    path: /usr/lib/thunderbird/thunderbird
    jit: engine
    engines: [libxul.so]
    children: block
    libraries: block
exceptions:
  - app: thunderbird-linux
    protection: children
    target: {path: /usr/lib/thunderbird/*}
    reason: Its helpers, which test the graphics drivers and report crashes
