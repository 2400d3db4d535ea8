# The PDF viewer MuPDF, on Linux.
# It has been run against Debian 12's package, and enforces.
version: 1
apps:
  - name: mupdf
    path: /usr/lib/mupdf/mupdf-*
    children: block
    libraries: block
