# Opera.
# Written from published descriptions. It has not been run against Opera, so audit first.
version: 1
mode: audit
apps:
  - name: opera
    path: &program
      - '%ProgramFiles%\Opera*\**\opera.exe'
      - '%ProgramFiles(x86)%\Opera*\**\opera.exe'
      - '%LocalAppData%\Programs\Opera*\**\opera.exe'
    jit: engine
    engines:
      - opera_browser.dll # JavaScript and WebAssembly.
      - '%SystemRoot%\System32\wow64.dll' # It makes every call of a 32-bit program.
    children: block
    libraries: block
exceptions:
  - app: opera
    protection: injection
    acts: [write_remote]
    source: {process: *program, parent: true}
    target: {memory: data}
    reason: The sandbox's broker sets variables in its own children
  - app: opera
    protection: injection
    acts: [write_remote]
    source: {process: *program, parent: true}
    target: &stubs
      module: ['%SystemRoot%\System32\ntdll.dll', '%SystemRoot%\SysWOW64\ntdll.dll']
      exports:
        [NtCreateFile, NtOpenFile, NtQueryAttributesFile, NtQueryFullAttributesFile,
         NtSetInformationFile, NtSetInformationThread, NtOpenProcess, NtOpenProcessToken,
         NtOpenProcessTokenEx, NtOpenThread, NtOpenThreadToken, NtOpenThreadTokenEx,
         NtMapViewOfSection, NtUnmapViewOfSection, NtCreateSection]
      max_bytes: 16
    reason: The broker redirects its own children's system calls
  - app: opera
    protection: hooks
    source: {process: *program, parent: true}
    target: *stubs
    reason: The same writes, as hooks
  - app: opera
    protection: hooks
    source: {module: *program}
    target:
      module: ['%SystemRoot%\System32\kernel32.dll', '%SystemRoot%\SysWOW64\kernel32.dll']
      memory: import_table
      max_bytes: 4
    reason: It edits kernel32's export table, which can share a page with the imports
  - app: opera
    protection: hooks
    source:
      module: &library
        - '%ProgramFiles%\Opera*\*\opera_browser.dll'
        - '%ProgramFiles(x86)%\Opera*\*\opera_browser.dll'
        - '%LocalAppData%\Programs\Opera*\*\opera_browser.dll'
    target: {module: *library, imports: [GetFontData, CreateDCA]}
    reason: The PDF viewer replaces two of its own imports
  - app: opera
    protection: exploit
    acts: [execute, system_call]
    source: {process: *program, parent: true}
    target: {memory: private_memory}
    reason: The broker puts the redirected calls' stubs in memory that it gives its own children
  - app: opera
    protection: libraries
    target: {path: '%LocalAppData%\Programs\Opera*\**'}
    reason: A copy that is installed for one user keeps its libraries in that user's folder
