# The writer's half of this folder is part of libvesper-heap.
vesper_checkpoint = executable(
  'vesper-checkpoint', 'chain.c', 'crc32c.c', 'link.c', 'main.c', 'rebuild.c',
  c_args: ['-fstack-protector-strong', '-fstack-clash-protection'],
  link_args: '-Wl,-z,relro,-z,now',
  include_directories: sdk, override_options: ['b_sanitize=none'], install: true,
)
heap_targets += vesper_checkpoint
install_headers('../include/vesper/checkpoint.h', subdir: 'vesper')
