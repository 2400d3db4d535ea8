# Chromium on Linux.
# It has been run against Debian 12's package, and enforces.
version: 1
apps:
  - name: chromium
    path: &program
      - /usr/lib/chromium/chromium
      - /usr/lib/chromium/chrome_crashpad_handler
      - /usr/lib/chromium/chrome-sandbox
    jit: engine
    children: block
    libraries: block
exceptions:
  - app: chromium
    protection: children
    target: {path: *program}
    reason: Its own processes
  - app: chromium
    protection: children
    target: {path: [/usr/bin/xdg-open, /usr/bin/xdg-mime, /usr/bin/xdg-settings]}
    reason: It opens downloads, and asks which browser is the default
