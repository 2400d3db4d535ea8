#pragma once

#include "facts/facts.hpp"
#include "os/windows/paths.hpp"

namespace vesper::nt {

// A space's id is the address of its _EPROCESS.
inline Va process_of(SpaceId space) {
    return Va{space.value};
}

Va current_thread(const Kernel& kernel, const Event& event);
SpaceId owner_of(const Kernel& kernel, Va thread);
// The space that a thread is in now. The kernel moves it to another's to work there.
SpaceId space_around(const Kernel& kernel, Va thread);
std::vector<Va> threads_of(const Kernel& kernel, SpaceId space);
// Where a thread's user-mode registers are saved.
Va user_frame(const Kernel& kernel, Va thread);

ProcessInfo describe(const Kernel& kernel, const Paths& paths, SpaceId space);
std::vector<Gfn> roots_of(const Kernel& kernel, SpaceId space);
// An address in each stack of a thread: a WoW64 thread has two.
std::vector<Va> stack_addresses(const Kernel& kernel, SpaceId space, Va thread);

} // namespace vesper::nt
