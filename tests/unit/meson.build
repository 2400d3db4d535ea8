unit_tests = executable(
  'unit-tests',
  'agent_rig.cpp', 'filter_on_host.c', 'host_cpu.S', 'instructions.S',
  'emulation_test.cpp', 'filter_test.cpp', 'image_test.cpp', 'mirror_test.cpp', 'policy_test.cpp',
  'profile_test.cpp', 'report_test.cpp', 'trap_test.cpp', 'windows_test.cpp',
  'self_check_test.cpp',
  cpp_args: '-DVESPER_TWIN_DLL="@0@"'.format(meson.project_build_root() / 'tests/guests/windows/twin1.dll'),
  include_directories: include_directories('../../agent-driver/core'),
  dependencies: [engine, dependency('gmock'), dependency('gtest', main: true)],
  override_options: ['optimization=1'],
)
