subdir('lab')
subdir('guests/linux')
subdir('unit')
subdir('guests/windows')
subdir('guests/nt')
subdir('windows')

product = [vesperd, vesper, mailboxd, guest_programs]
alias_target('product', product)
alias_target(
  'everything', product, lab_tools, unit_tests, nt_guest, windows_driver, windows_programs, windows_kit,
  windows_test_programs,
)
