subdir('lab')
subdir('guests/linux')
subdir('unit')
subdir('guests/windows')
subdir('windows')

product = [vesperd, vesper, mailboxd, guest_programs, windows_driver, windows_programs]
alias_target('product', product)
alias_target('everything', product, unit_tests, windows_kit, windows_test_programs)
