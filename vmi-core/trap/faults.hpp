// The exceptions with which a verdict is carried out.
#pragma once

#include "xen/machine.hpp"

namespace vesper {

constexpr uint8_t page_fault_vector = 14;

// A user-mode read of an absent page. The OS brings the page in, if it is not there, and returns.
constexpr Exception missing_page(Va address) {
    return {page_fault_vector, 0x4, address};
}

// A user-mode fetch from a page that is present but not executable.
constexpr Exception execution_refused(Va address) {
    return {page_fault_vector, 0x15, address};
}

constexpr Exception invalid_opcode{6, std::nullopt, Va{}};
constexpr Exception general_protection{13, 0, Va{}};

} // namespace vesper
