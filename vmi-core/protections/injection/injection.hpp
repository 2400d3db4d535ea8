// Stops another process from using the kernel to write a process's memory, to set its registers,
// or to start a thread in it.
#pragma once

#include "engine/monitor.hpp"

namespace vesper::injection {

const Protection& protection();
std::unique_ptr<GuestMonitor> make_monitor(const GuestContext& guest);

} // namespace vesper::injection
