# The module for Linux's kernel is built by the lab, which has that kernel's headers.
intruders = [
  executable(
    'intruder', 'linux.c', 'attempt.S', 'common.c',
    include_directories: sdk, override_options: ['b_sanitize=none'],
  ),
]

objects = {}
foreach name, source : {
  'attempt': 'attempt.S', 'common': 'common.c', 'kernel': 'kernel.c',
  'program': '../windows/intruder.c', 'driver': '../windows/intruder_driver.c',
}
  objects += {
    name: custom_target(
      input: source, output: name + '.o', depfile: name + '.d', command: [mingw_compile, mingw_ddk],
    ),
  }
endforeach

foreach name, recipe : {
  'intruder.exe': [[objects['program']], ['-Wl,--entry,start', '-lkernel32']],
  'intruder.sys': [
    [objects['driver'], objects['kernel']],
    ['-shared', '-lntoskrnl', '-Wl,--subsystem,native:6.1,--entry,DriverEntry'],
  ],
}
  linked = custom_target(
    input: [recipe[0], objects['attempt'], objects['common']], output: 'linked-' + name,
    command: [mingw_link, mingw_aslr, recipe[1]],
  )
  intruders += custom_target(input: linked, output: name, command: finish_image)
endforeach
