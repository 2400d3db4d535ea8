# Only the sanitised build can link this.
fuzzer = executable(
  'fuzzer',
  'files.cpp', 'guests.cpp', 'images.cpp', 'journal.cpp', 'kernels.cpp', 'main.cpp', 'tables.cpp',
  'text.cpp',
  cpp_pch: sanitized ? '../unit/pch/tests.hpp' : [],
  link_args: '-fsanitize=fuzzer',
  dependencies: rigs,
  override_options: ['optimization=0', 'unity=on', 'unity_size=8'],
  build_by_default: sanitized,
)
