# Microsoft Outlook, from Click-to-Run or an MSI.
# Written from published descriptions. It has not been run against Outlook, so audit first.
version: 1
mode: audit
apps:
  - name: outlook
    path:
      - '%ProgramFiles%\Microsoft Office*\**\Office1?\OUTLOOK.EXE'
      - '%ProgramFiles(x86)%\Microsoft Office*\**\Office1?\OUTLOOK.EXE'
    jit: engine
    engines:
      - VBE7.dll # VBA.
      - clr.dll # .NET add-ins.
      - AppvIsvSubsystems[36][24].dll # Click-to-Run's trampolines.
      - '%SystemRoot%\System32\wow64.dll' # It makes every call of a 32-bit program.
    children: block
    libraries: block
exceptions:
  - app: outlook
    protection: hooks
    source:
      module:
        - '%ProgramFiles%\Microsoft Office*\root\**\AppvIsvSubsystems[36][24].dll'
        - '%ProgramFiles(x86)%\Microsoft Office*\root\**\AppvIsvSubsystems[36][24].dll'
        - '%CommonProgramFiles%\microsoft shared\ClickToRun\AppvIsvSubsystems[36][24].dll'
    target:
      module: ['%SystemRoot%\System32\ntdll.dll', '%SystemRoot%\SysWOW64\ntdll.dll']
      exports: ['Nt*']
      max_bytes: 16
    reason: Click-to-Run redirects files and the registry, and Outlook does not start without that
  - app: outlook
    protection: children
    target:
      path:
        - '%SystemRoot%\splwow64.exe'
        - '%ProgramFiles%\Microsoft Office*\**\Office1?\*.exe'
        - '%ProgramFiles(x86)%\Microsoft Office*\**\Office1?\*.exe'
    reason: Printing, and the other parts of Office
