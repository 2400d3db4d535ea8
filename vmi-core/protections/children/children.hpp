// Stops a process from starting any program but its own.
#pragma once

#include "engine/monitor.hpp"

namespace vesper::children {

const Protection& protection();
std::unique_ptr<GuestMonitor> make_monitor(const GuestContext& guest);

} // namespace vesper::children
