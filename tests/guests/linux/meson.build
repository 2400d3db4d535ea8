plain = ['b_sanitize=none']
bind_now = '-Wl,-z,relro,-z,now'

guest_programs = [
  executable(
    'standin', 'standin.c', 'exploit.c', 'hooks.c', 'injection.c', 'ordinary.c', 'payload.S',
    'desktop.c', 'races.c', 'races_code.c', 'jit.c', 'calls.S', 'children.c', 'libraries.c',
    link_args: bind_now, override_options: plain,
  ),
  executable('kernel-bytes', 'kernel_bytes.c', override_options: plain),
  executable('flood', 'flood.c', 'payload.S', override_options: plain),
  executable('memory-work', 'memory_work.c', override_options: plain),
  executable('tracking', 'tracking.c', include_directories: sdk, link_with: libvesper, override_options: plain),
  executable('ticks', 'ticks.c', override_options: plain),
  executable('table-writes', 'table_writes.c', override_options: plain),
]

no_initialiser = [bind_now, '-nostartfiles']
foreach name, recipe : {
  'library': ['library.S', bind_now],
  'bare': ['library.S', no_initialiser],
  'payload': ['payload.S', no_initialiser],
  'generator': ['generator.c', bind_now],
  'inside': [['inside.c', 'payload.S'], [bind_now, '-Wl,-Bsymbolic']],
}
  guest_programs += shared_module(
    name, recipe[0], name_prefix: '', link_args: recipe[1], override_options: plain,
  )
endforeach

foreach bits : ['32', '64']
  guest_programs += executable(
    'first' + bits, 'first.S',
    c_args: '-m' + bits,
    link_args: ['-m' + bits, '-nostdlib', '-static', '-Wl,--no-warn-execstack'],
    override_options: plain,
  )
  guest_programs += executable(
    'interpreter' + bits, 'interpreter.c',
    c_args: ['-m' + bits, '-fno-pie', '-ffreestanding', '-idirafter', '/usr/include/x86_64-linux-gnu'],
    link_args: ['-m' + bits, '-nostdlib', '-static', '-Wl,-e,start'],
    override_options: plain,
  )
endforeach

payload_object = custom_target(
  input: 'payload.S', output: 'payload.o',
  command: [cc.cmd_array(), '-c', '@INPUT@', '-o', '@OUTPUT@'],
)
guest_programs += custom_target(
  input: payload_object, output: 'payload.dll',
  command: [
    find_program('ld'), '-m', 'i386pep', '--file-alignment', '4096', '-e', 'payload_as_code',
    '@INPUT@', '-o', '@OUTPUT@',
  ],
)
