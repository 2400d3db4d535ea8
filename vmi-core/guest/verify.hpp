#pragma once

#include "agent/agent.hpp"
#include "engine/engine.hpp"

namespace vesper {

// Runs the self-check against the permissions that Xen really has. The guest must be paused, with
// no event waiting. `agent` may be null.
std::vector<std::string> verify_guest(const Domain& domain, Altp2m& altp2m, const Agent* agent,
                                      const Engine& engine);

} // namespace vesper
