# Each folder of /work holds a copy of the stand-ins, so one attach serves every action.
# /work/free is the unprotected control.
version: 1
apps:
  - {name: block, path: /work/block/*}
  - {name: allow, path: /work/allow/*, exploit: allow, injection: allow, hooks: allow}
  - {name: audit, path: /work/audit/*, exploit: audit, injection: audit, hooks: audit}
  - {name: kill, path: /work/kill/*, exploit: kill, injection: kill, hooks: kill}
  - {name: jit, path: /work/jit/*, jit: allow}
  - {name: patchable, path: /work/patchable/*, hooks: allow}
  - {name: real, path: [/usr/bin/python3*, /usr/bin/sqlite3, /usr/bin/sort, /usr/bin/xz]}
  - {name: luajit, path: /usr/bin/luajit*, jit: allow}
