// Stops a process from loading code from a file that an ordinary user could have written.
#pragma once

#include "engine/monitor.hpp"

namespace vesper::libraries {

const Protection& protection();
std::unique_ptr<GuestMonitor> make_monitor(const GuestContext& guest);

} // namespace vesper::libraries
