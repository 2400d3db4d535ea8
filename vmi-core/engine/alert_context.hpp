#pragma once

#include "engine/process_table.hpp"

namespace vesper {

// Adds to an alert what an analyst needs, as far as it can be read. `event` is the one that is
// being answered, if there is one.
void add_context(Alert& alert, const GuestOs& os, const ProcessTable& processes,
                 const Event* event);

} // namespace vesper
