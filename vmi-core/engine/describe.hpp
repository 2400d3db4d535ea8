// Fills in an operation: enough for an exception to be narrow, and for an alert to be explained.
#pragma once

#include "engine/process.hpp"

namespace vesper {

// An operation on a marked address, with the module and the symbol that are there.
Operation operation_on(const Process& process, const Span& span, Va address, Operation::Kind kind);
// Makes the event's process the source of an operation on the `target` process.
void name_source(Operation& operation, const GuestOs& os, const Event& event, SpaceId target);
// Makes a process the source of its own system call, with the module that asked for it.
void name_caller(Operation& operation, const Process& process, const Event& event);
// Makes a whole file the target.
void name_file(Operation& operation, std::vector<std::string> paths);
// The paths of its modules, for a change that nobody saw made.
std::vector<std::string> loaded_modules(const Process& process);

// Whether a write to a marked address is part of loading the process.
bool is_loading(const Process& process, const Event& event, const Span& span, Va address);
// The operation, if there is one, of writing to the marked pages of a range.
std::optional<Operation> write_to_marks(Process& process, const Event& event, Range range);

} // namespace vesper
