# Adobe Acrobat Reader, whose sandbox is built like Chrome's. The 64-bit Reader is Acrobat.exe.
# Written from published descriptions. It has not been run against Acrobat Reader, so audit first.
version: 1
mode: audit
apps:
  - name: acrobat-reader
    path: &program
      - '%ProgramFiles%\Adobe\*Reader*\Reader\AcroRd32.exe'
      - '%ProgramFiles(x86)%\Adobe\*Reader*\Reader\AcroRd32.exe'
      - '%ProgramFiles%\Adobe\Acrobat*\Acrobat\Acrobat.exe'
      - '%ProgramFiles(x86)%\Adobe\Acrobat*\Acrobat\Acrobat.exe'
    jit: engine
    engines:
      - '%SystemRoot%\System32\wow64.dll' # It makes every call of a 32-bit program.
    children: block
    libraries: block
exceptions:
  - app: acrobat-reader
    protection: injection
    acts: [write_remote]
    source: {process: *program, parent: true}
    target: {memory: data}
    reason: The sandbox's broker sets variables in its own children
  - app: acrobat-reader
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
  - app: acrobat-reader
    protection: hooks
    source: {process: *program, parent: true}
    target: *stubs
    reason: The same writes, as hooks
  - app: acrobat-reader
    protection: exploit
    acts: [execute, system_call]
    source: {process: *program, parent: true}
    target: {memory: private_memory}
    reason: The broker puts the redirected calls' stubs in memory that it gives its own children
  - app: acrobat-reader
    protection: children
    target:
      path:
        - '%ProgramFiles%\Adobe\**\*CEF.exe'
        - '%ProgramFiles(x86)%\Adobe\**\*CEF.exe'
    reason: It draws its home screen in these
