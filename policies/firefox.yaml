# Mozilla Firefox.
# Written from published descriptions. It has not been run against Mozilla Firefox, so audit first.
version: 1
mode: audit
apps:
  - name: firefox
    path: &program
      - '%ProgramFiles%\Mozilla Firefox\firefox.exe'
      - '%ProgramFiles%\Mozilla Firefox\plugin-container.exe'
      - '%ProgramFiles(x86)%\Mozilla Firefox\firefox.exe'
      - '%ProgramFiles(x86)%\Mozilla Firefox\plugin-container.exe'
      - '%LocalAppData%\Mozilla Firefox\firefox.exe'
      - '%LocalAppData%\Mozilla Firefox\plugin-container.exe'
    jit: engine
    engines:
      - xul.dll # JavaScript and WebAssembly.
      - mozglue.dll # The trampolines of its own hooks.
      - '%SystemRoot%\System32\wow64.dll' # It makes every call of a 32-bit program.
    children: block
    libraries: block
exceptions:
  - app: firefox
    protection: injection
    acts: [write_remote]
    source: {process: *program, parent: true}
    target: {memory: data}
    reason: The sandbox's broker sets variables in its own children
  - app: firefox
    protection: injection
    acts: [write_remote]
    source: {process: *program, parent: true}
    target: &stubs
      module: ['%SystemRoot%\System32\ntdll.dll', '%SystemRoot%\SysWOW64\ntdll.dll']
      exports:
        [NtCreateFile, NtOpenFile, NtQueryAttributesFile, NtQueryFullAttributesFile,
         NtSetInformationFile, NtSetInformationThread, NtOpenProcess, NtOpenProcessToken,
         NtOpenProcessTokenEx, NtOpenThread, NtOpenThreadToken, NtOpenThreadTokenEx,
         NtMapViewOfSection, NtUnmapViewOfSection, NtCreateSection, LdrLoadDll]
      max_bytes: 16
    reason: The broker redirects its own children's system calls
  - app: firefox
    protection: hooks
    source: {process: *program, parent: true}
    target: *stubs
    reason: The same writes, as hooks
  - app: firefox
    protection: hooks
    source:
      module:
        - '%ProgramFiles%\Mozilla Firefox\mozglue.dll'
        - '%ProgramFiles(x86)%\Mozilla Firefox\mozglue.dll'
        - '%LocalAppData%\Mozilla Firefox\mozglue.dll'
    target:
      module: &system ['%SystemRoot%\System32\*.dll', '%SystemRoot%\SysWOW64\*.dll']
      exports: [LdrLoadDll, BaseThreadInitThunk, RtlInstallFunctionTableCallback]
      max_bytes: 13
    reason: Its list of blocked DLLs, and its stack walker
  - app: firefox
    protection: hooks
    source:
      module:
        - '%ProgramFiles%\Mozilla Firefox\xul.dll'
        - '%ProgramFiles(x86)%\Mozilla Firefox\xul.dll'
        - '%LocalAppData%\Mozilla Firefox\xul.dll'
    target:
      module: *system
      exports:
        [SetUnhandledExceptionFilter, VirtualAlloc, MapViewOfFile, TlsAlloc, TlsFree, GetWindowInfo]
      max_bytes: 13
    reason: Its crash reporter, memory tracking and window handling
  - app: firefox
    protection: exploit
    acts: [execute, system_call]
    source: {process: *program, parent: true}
    target: {memory: private_memory}
    reason: The broker puts the redirected calls' stubs in memory that it gives its own children
  - app: firefox
    protection: children
    target:
      path: *program
    reason: Its own processes
  - app: firefox
    protection: libraries
    target: {path: '%LocalAppData%\Mozilla Firefox\**'}
    reason: A copy that is installed for one user keeps its libraries in that user's folder
