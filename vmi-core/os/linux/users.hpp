// Whose a process is, and who could have written a file. All of this needs Layout::provenance.
#pragma once

#include "os/linux/names.hpp"

namespace vesper::lnx {

uint32_t user_of(const Kernel& kernel, Va task);
// Empty unless the first page of /etc/passwd is in memory, and has it.
std::string name_of_user(const Kernel& kernel, const Names& names, uint32_t user);

// Whether anyone but root could have written a struct file, or put it where it is.
bool is_user_writable(const Kernel& kernel, const Names& names, Va file);

} // namespace vesper::lnx
