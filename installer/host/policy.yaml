# yaml-language-server: $schema=/usr/share/vesper/policies/schema.json
# This only raises alerts. See operating.md in /usr/share/doc/vesper for the way to enforcing.
version: 1
mode: audit
include: [browsers, office, thunderbird, acrobat-reader, windows, linux-desktop]
