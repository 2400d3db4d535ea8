// Stops changes to a process's module code, and to the import tables that its loader has sealed.
#pragma once

#include "engine/monitor.hpp"

namespace vesper::hooks {

const Protection& protection();
std::unique_ptr<GuestMonitor> make_monitor(const GuestContext& guest);

} // namespace vesper::hooks
