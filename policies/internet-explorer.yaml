# Internet Explorer, which Edge's IE mode also runs.
# Written from published descriptions. It has not been run against Internet Explorer, so audit first.
version: 1
mode: audit
apps:
  - name: internet-explorer
    path:
      - '%ProgramFiles%\Internet Explorer\iexplore.exe'
      - '%ProgramFiles(x86)%\Internet Explorer\iexplore.exe'
    jit: allow # JavaScript.
