// Each folder here is one protection. docs/architecture.md says how to add one.
#pragma once

#include "engine/monitor.hpp"

namespace vesper {

// One for each of protections(), in the same order.
std::span<const MonitorFactory> monitor_factories();

} // namespace vesper
