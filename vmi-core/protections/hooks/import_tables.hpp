// An import table is marked, or "sealed", once its loader has made it read-only.
#pragma once

#include "engine/process.hpp"

namespace vesper::hooks {

// For a module that we meet after its loader has finished.
void seal_if_read_only(Process& process, const std::shared_ptr<LoadedModule>& loaded);
// For a range that is being made read-only.
void seal_within(Process& process, Range range);

} // namespace vesper::hooks
