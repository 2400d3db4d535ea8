# Firefox ESR on Linux.
# It has been run against Debian 12's package, and enforces.
version: 1
apps:
  - name: firefox-esr
    path: /usr/lib/firefox-esr/firefox-esr
    jit: engine
    engines: [libxul.so]
    children: block
    libraries: block
exceptions:
  - app: firefox-esr
    protection: children
    target: {path: /usr/lib/firefox-esr/*}
    reason: Its helpers, which test the graphics drivers and report crashes
