# Mozilla Thunderbird.
# Written from published descriptions. It has not been run against Mozilla Thunderbird, so audit first.
version: 1
mode: audit
apps:
  - name: thunderbird
    path: &program
      - '%ProgramFiles%\Mozilla Thunderbird\thunderbird.exe'
      - '%ProgramFiles%\Mozilla Thunderbird\plugin-container.exe'
      - '%ProgramFiles(x86)%\Mozilla Thunderbird\thunderbird.exe'
      - '%ProgramFiles(x86)%\Mozilla Thunderbird\plugin-container.exe'
    jit: engine
    engines:
      - xul.dll # JavaScript and WebAssembly.
      - mozglue.dll # The trampolines of its own hooks.
      - '%SystemRoot%\System32\wow64.dll' # It makes every call of a 32-bit program.
    children: block
    libraries: block
exceptions:
  - app: thunderbird
    protection: injection
    acts: [write_remote]
    source: {process: *program, parent: true}
    target: {memory: data}
    reason: The sandbox's broker sets variables in its own children
  - app: thunderbird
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
  - app: thunderbird
    protection: hooks
    source: {process: *program, parent: true}
    target: *stubs
    reason: The same writes, as hooks
  - app: thunderbird
    protection: hooks
    source:
      module:
        - '%ProgramFiles%\Mozilla Thunderbird\mozglue.dll'
        - '%ProgramFiles(x86)%\Mozilla Thunderbird\mozglue.dll'
    target:
      module: &system ['%SystemRoot%\System32\*.dll', '%SystemRoot%\SysWOW64\*.dll']
      exports: [LdrLoadDll, BaseThreadInitThunk, RtlInstallFunctionTableCallback]
      max_bytes: 13
    reason: Its list of blocked DLLs, and its stack walker
  - app: thunderbird
    protection: hooks
    source:
      module:
        - '%ProgramFiles%\Mozilla Thunderbird\xul.dll'
        - '%ProgramFiles(x86)%\Mozilla Thunderbird\xul.dll'
    target:
      module: *system
      exports:
        [SetUnhandledExceptionFilter, VirtualAlloc, MapViewOfFile, TlsAlloc, TlsFree, GetWindowInfo]
      max_bytes: 13
    reason: Its crash reporter, memory tracking and window handling
  - app: thunderbird
    protection: exploit
    acts: [execute, system_call]
    source: {process: *program, parent: true}
    target: {memory: private_memory}
    reason: The broker puts the redirected calls' stubs in memory that it gives its own children
  - app: thunderbird
    protection: children
    target:
      path: *program
    reason: Its own processes
