protection_sources += files(
  'changes.cpp', 'code_integrity.cpp', 'import_tables.cpp', 'monitor.cpp', 'protection.cpp',
)
