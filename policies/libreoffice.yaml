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
