methods = static_library('methods', 'methods.c', include_directories: sdk, override_options: plain)
tracker_programs = [
  executable('touch', 'touch.c', link_with: [methods, libvesper], override_options: plain),
  shared_module(
    'preload', 'preload.c', name_prefix: '', link_with: [methods, libvesper], override_options: plain,
  ),
  executable(
    'sample-pages', 'sample_pages.c',
    c_args: '-D__XEN_TOOLS__', include_directories: sdk, dependencies: dependency('xencontrol'),
  ),
]
