heap_test_programs = []
foreach name, sources : {
  'allocator': ['allocator.c'],
  'churn': ['churn.c', 'oracle.c'],
  'compare': ['compare.c'],
  'corners': ['corners.c', 'oracle.c'],
  'forks': ['forks.c'],
  'workload': ['workload.c', 'oracle.c'],
}
  heap_test_programs += executable(
    'heap-' + name, sources,
    c_args: '-fno-builtin', # Or the compiler would remove the calls that are being tested.
    include_directories: sdk, link_with: libvesper_heap, dependencies: dependency('threads'),
    override_options: ['b_sanitize=none'],
  )
endforeach

foreach name : ['fake_log', 'faults']
  heap_test_programs += shared_module(
    name, name + '.c',
    name_prefix: '', include_directories: sdk, override_options: ['b_sanitize=none'],
  )
endforeach
