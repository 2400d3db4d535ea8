apptimer_programs = []
foreach name, recipe : {
  'vesper-apptimer.exe': [['main.c', 'console.c', 'launch.c', 'log.c', 'options.c'], '-mconsole'],
  # What the tests time.
  'subject.exe': [['subject.c'], '-mwindows'],
}
  objects = []
  foreach source : recipe[0]
    objects += custom_target(
      input: source, output: source + '.o', depfile: source + '.d', command: mingw_compile,
    )
  endforeach
  apptimer_programs += custom_target(
    input: objects, output: name,
    command: [
      mingw, '-municode', '-static', '-s', '-Wl,--no-insert-timestamp', mingw_aslr, recipe[1],
      '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
endforeach
alias_target('apptimer', apptimer_programs)
