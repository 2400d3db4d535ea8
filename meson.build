project(
  'vesper', 'c', 'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 1.0',
  default_options: [
    'c_std=gnu11', 'cpp_std=gnu++20', 'warning_level=2', 'werror=true', 'optimization=2',
    'debug=false',
  ],
)

cc = meson.get_compiler('c')
cxx = meson.get_compiler('cpp')
add_project_arguments('-D_GNU_SOURCE', language: 'c')
add_project_arguments(
  '-DVESPER_VERSION="@0@"'.format(meson.project_version()), '-Wno-missing-field-initializers',
  language: 'cpp',
)
sdk = include_directories('sdk/include')

subdir('agent-driver/core')
subdir('agent-driver/windows')
subdir('vmi-core')
subdir('tests')
