# Every shipped browser, for Windows and for Linux. It audits them all.
# It has not been run against the Windows browsers, whose policies follow published descriptions.
version: 1
mode: audit
include: [chrome, edge, firefox, opera, internet-explorer, chromium, firefox-esr]
