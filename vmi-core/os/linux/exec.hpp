// How a process was started: through which links, and for which script.
#pragma once

#include "os/linux/names.hpp"

namespace vesper::lnx {

// Adds that to the description of a task which is finishing an exec, and which has `started_as`.
// `script` is the file that the kernel found to be a script, if we saw it do so.
void describe_exec(const Kernel& kernel, const Names& names, Va task, Va binprm,
                   const std::optional<FileNames>& script, ProcessInfo& process);

// Of a process, and of an exec that is under way. Each is as much as is in memory.
std::string command_line_of(const Kernel& kernel, SpaceId space);
std::string command_line_of_exec(const Kernel& kernel, Va binprm);

// These are GuestOs's calls of the same names.
bool recall_start(const Kernel& kernel, const Names& names, ProcessInfo& process);
std::vector<std::string> first_arguments(const Kernel& kernel, SpaceId space);

} // namespace vesper::lnx
