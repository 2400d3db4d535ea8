#pragma once

#include "xen/domain.hpp"

namespace vesper {

// The rights that a vCPU in a view would find for each frame, according to Xen: the view's own, or
// the host's for a frame that the view has not met. Nothing for one that is not there.
std::vector<std::optional<Access>> survey(const Domain& domain, uint16_t view, Frames frames);

} // namespace vesper
