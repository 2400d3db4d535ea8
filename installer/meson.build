manual_pages = []
foreach page, program : {'vesper.1': vesper, 'vesperd.8': vesperd}
  manual_pages += custom_target(
    input: 'manual.py',
    output: page,
    command: [find_program('python3'), '@INPUT@', program, '@OUTPUT@'],
  )
endforeach
