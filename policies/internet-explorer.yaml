# Internet Explorer, which Edge's IE mode also runs.
# Written from published descriptions. It has not been run against Internet Explorer, so audit first.
version: 1
mode: audit
apps:
  - name: internet-explorer
    path: &program
      - '%ProgramFiles%\Internet Explorer\iexplore.exe'
      - '%ProgramFiles(x86)%\Internet Explorer\iexplore.exe'
    jit: engine
    engines:
      - jscript9*.dll # JavaScript.
      - '%SystemRoot%\System32\wow64.dll' # It makes every call of a 32-bit program.
    children: block
    libraries: block
exceptions:
  - app: internet-explorer
    protection: children
    target:
      path: *program
    reason: The 64-bit frame starts 32-bit tabs
