#pragma once

#include "xen/guest_memory.hpp"

namespace vesper {

// Frees the vCPUs that a dead predecessor held, and undoes all that the domain's journal lists. It
// needs no profile, and if it is interrupted it can be done again. The guest runs unprotected for a
// moment meanwhile.
void recover(const Domain& domain, GuestMemory& memory);

// Deletes the journals and other state files of domains that have gone.
void sweep_journals(const Host& host, const std::string& folder);

} // namespace vesper
