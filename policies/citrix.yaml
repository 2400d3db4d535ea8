# What Citrix's delivery agent does to every app of the policy.
# Written from published descriptions. It has not been run against Citrix, so audit first.
version: 1
mode: audit
exceptions:
  - app: '*'
    protection: hooks
    source:
      module: &hooks
        - '%ProgramFiles%\Citrix\**\*hook*.dll'
        - '%ProgramFiles(x86)%\Citrix\**\*hook*.dll'
    target:
      module: ['%SystemRoot%\System32\*.dll', '%SystemRoot%\SysWOW64\*.dll']
      exports: ['*']
      max_bytes: 16
    reason: mfaphook.dll, and the hooks that it loads, patch the start of system functions
  - app: '*'
    protection: hooks
    source: {module: *hooks}
    target: {imports: ['*']}
    reason: They also replace imports
