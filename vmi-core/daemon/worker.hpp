#pragma once

#include "daemon/link.hpp"
#include "xen/host.hpp"

namespace vesper {

enum class Job { protect, only_recover };

// Forks a process that clears up after any worker that died on this guest, and then protects it
// until either is told to stop. If the supervisor dies, it detaches. Returns its pid.
pid_t start_worker(Settings& settings, const DomainInfo& guest, const std::string& name, Job job,
                   Link& link);

} // namespace vesper
