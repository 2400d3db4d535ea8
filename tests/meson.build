subdir('lab')
subdir('guests/linux')
subdir('unit')
subdir('fuzz')
subdir('guests/windows')
subdir('guests/nt')
subdir('guests/intruder')
subdir('windows')
subdir('bench/apptimer')
subdir('bench/trackers')
subdir('heap')

product = [vesperd, vesper, mailboxd, lab_tools, guest_programs]
alias_target('product', product)
alias_target(
  'everything', product, nt_guest, windows_driver, windows_programs, windows_kit,
  windows_test_programs, intruders, manual_pages, apptimer_programs, tracker_programs, log_example,
  heap_targets, heap_test_programs,
)
alias_target('checked', unit_tests, fuzzer, windows_programs)
