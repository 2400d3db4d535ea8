subdir('lab')
subdir('guests/linux')
subdir('guests/windows')
subdir('windows')

product = [vesperd, vesper, mailboxd, guest_programs, windows_driver, windows_programs]
alias_target('product', product)
alias_target('everything', product, windows_kit, windows_test_programs)
