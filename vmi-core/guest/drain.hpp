#pragma once

#include <functional>

#include "xen/domain.hpp"

namespace vesper {

// Lets a paused guest run, a moment at a time, until it no longer needs us: no vCPU is in the gate,
// has a pending reply or has yet to take one, and `idle` holds. The ways into the gate must be
// closed. `serve` answers the events that are waiting. Returns with the guest paused and no vCPU
// waiting.
void drain(const Domain& domain, std::optional<Domain::Pause>& pause,
           const std::function<void()>& serve, const std::function<bool()>& idle);

} // namespace vesper
