# Every shipped desktop application for Linux.
# It has been run against Debian 12's packages, and enforces.
version: 1
include: [chromium, firefox-esr, thunderbird-linux, libreoffice, mupdf]
