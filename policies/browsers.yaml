# Every shipped browser.
# Written from published descriptions. It has not been run against those browsers, so audit first.
version: 1
mode: audit
include: [chrome, edge, firefox, opera, internet-explorer]
