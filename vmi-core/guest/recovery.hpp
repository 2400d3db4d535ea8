#pragma once

#include "xen/guest_memory.hpp"

namespace vesper {

// Frees the vCPUs that a dead predecessor held, and undoes all that the domain's journal lists. It
// needs no profile, and if it is interrupted it can be done again. The guest runs unprotected for a
// moment, and is left paused by `pause`.
void recover(const Domain& domain, GuestMemory& memory, std::optional<Domain::Pause>& pause);

} // namespace vesper
