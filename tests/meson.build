subdir('lab')
subdir('guests/linux')
subdir('unit')

product = [vesperd, vesper, mailboxd, guest_programs]
alias_target('product', product)
alias_target('everything', product, unit_tests)
