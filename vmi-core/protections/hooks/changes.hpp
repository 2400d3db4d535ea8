// Works out what has changed in a module's page, and who changed it.
#pragma once

#include "engine/process.hpp"

namespace vesper::hooks {

// Adds the process, the instruction and the size of a store that has faulted.
void name_store(Operation& operation, const Process& process, const Event& event);

// Judges each run of changed bytes as an operation like `whole`, because an exception may cover
// only some. The first that is stopped decides, and an audit sees them all. If no byte has changed,
// the operation is on the page itself.
Action judge_changes(const Process& process, const Operation& whole, const Span& span,
                     const Page& actual, const Page& expected);

} // namespace vesper::hooks
