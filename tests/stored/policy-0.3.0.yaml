version: 1
mode: enforce            # the default; "audit" turns every block and kill into an alert
guests: ["vdi-*"]        # globs of names, in their own case, or UUIDs; default: all
include: [browsers]      # shipped policies, or files
apps:
  - name: ledger
    path: '%ProgramFiles%\Ledger\ledger.exe'   # a glob, or a list of them
    exploit: kill        # allow, audit, block or kill; each of the three defaults to block
    injection: block
    hooks: audit
    jit: deny            # the default; "allow" permits generated code
    track: false         # the default; true lets the guest keep a dirty log of it (tracking.md)
exceptions:
  - app: ledger
    protection: hooks
    source: {module: 'C:\Program Files\EDR\sensor.dll'}
    target: {module: ntdll.dll, exports: [NtOpenFile], max_bytes: 16}
    reason: SEC-412
    expires: 2027-06-30
