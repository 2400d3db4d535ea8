agent_elf = executable(
  'agent.elf', 'gate.S', 'forward.S', 'filter.c',
  include_directories: sdk,
  c_args: [
    '-O2', '-ffreestanding', '-fpie', '-fvisibility=hidden', '-mgeneral-regs-only', '-mno-red-zone',
    '-fno-stack-protector', '-fcf-protection=none', '-fno-asynchronous-unwind-tables',
    '-fno-jump-tables', '-ffixed-r14', '-ffixed-r15', '-Wstack-usage=1024',
  ],
  link_args: [
    '-nostdlib', '-static', '-no-pie', '-Wl,--build-id=none,-e0',
    '-T', meson.current_source_dir() / 'agent.ld',
  ],
  link_depends: 'agent.ld',
  override_options: ['b_sanitize=none', 'b_coverage=false'],
)

agent_image = custom_target(
  input: agent_elf,
  output: 'agent.bin',
  command: [find_program('objcopy'), '-O', 'binary', '@INPUT@', '@OUTPUT@'],
)
