# Every shipped part of Microsoft Office.
# Written from published descriptions. It has not been run against Office, so audit first.
version: 1
mode: audit
include: [word, excel, powerpoint, outlook]
