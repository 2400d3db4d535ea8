# One library has the allocator and the checkpoints, so that there is one thing to preload.
libvesper_heap = shared_library(
  'vesper-heap',
  'adapt.c', 'aliases.c', 'base.c', 'changes.c', 'frames.c', 'lock.c', 'malloc.c', 'pause.c', 'runs.c',
  'segment.c', 'views.c',
  '../checkpoint/automatic.c', '../checkpoint/checkpoint.c', '../checkpoint/crc32c.c',
  '../checkpoint/writer.c',
  c_args: ['-fPIC', '-fstack-protector-strong'],
  # A lazy binding could wait for a lock that a stopped thread holds. Nothing may unload malloc.
  link_args: '-Wl,-z,relro,-z,now,-z,nodelete',
  gnu_symbol_visibility: 'hidden',
  include_directories: sdk, link_with: libvesper, dependencies: dependency('threads'),
  override_options: ['b_sanitize=none'], soversion: 0, install: true,
)
heap_targets = [libvesper_heap]
install_headers('../include/vesper/heap.h', subdir: 'vesper')
