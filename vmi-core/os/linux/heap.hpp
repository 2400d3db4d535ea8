#pragma once

#include "facts/facts.hpp"
#include "os/linux/kernel.hpp"

namespace vesper::lnx {

// Whether an address of an anonymous region is in the memory that malloc hands out.
bool is_heap(const Kernel& kernel, SpaceId space, const Region& region, Va address);

} // namespace vesper::lnx
