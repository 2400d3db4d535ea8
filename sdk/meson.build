# What runs in a Linux guest.
libvesper = shared_library(
  'vesper', 'libvesper/log.c',
  include_directories: sdk, soversion: 0, install: true, override_options: ['b_sanitize=none'],
)
log_example = executable(
  'dirty', 'examples/dirty.c',
  include_directories: sdk, link_with: libvesper, override_options: ['b_sanitize=none'],
)
import('pkgconfig').generate(libvesper, description: 'The pages that a process has written, from Vesper')
install_headers('include/vesper/log.h', subdir: 'vesper')
install_data('examples/dirty.c', install_dir: get_option('datadir') / 'doc/libvesper')

subdir('heap')
subdir('checkpoint')
