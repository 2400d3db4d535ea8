# LibreOffice on Linux.
# It has been run against Debian 12's package, and enforces.
version: 1
apps:
  - name: libreoffice
    path: /usr/lib/libreoffice/program/soffice.bin
    jit: engine
    engines: [libgcc3_uno.so] # The bridge between its components.
    children: block
    libraries: block
exceptions:
  - app: libreoffice
    protection: children
    target:
      path: [/usr/bin/dash, /usr/bin/bash]
      command_line: "sh -c 'paperconf 2>/dev/null'"
    reason: It asks for the size of paper
