// Whose a process is and what it was told to do, and who could have written a file.
#pragma once

#include "facts/facts.hpp"
#include "os/windows/kernel.hpp"

namespace vesper::nt {

// Each is empty if it is paged out, or the profile does not tell.
std::string user_of(const Kernel& kernel, SpaceId space);
std::string command_line_of(const Kernel& kernel, SpaceId space);

// A file's ACL is on disk, where we cannot read it. So this goes by the ACLs that Windows gives its
// folders when it is installed.
bool is_user_writable(std::string_view path);

} // namespace vesper::nt
