#pragma once

#include "memory/patches.hpp"
#include "os/guest_os.hpp"
#include "os/linux/kernel.hpp"

namespace vesper::lnx {

// A free page beside the IDT. With KPTI the user root maps almost nothing of the kernel, but it
// does share the IDT's page table.
GateSite gate_site(const Kernel& kernel);

// Maps the gate there and points vector 20 at it.
class VeVector final : public GuestOs::VeVector {
public:
    VeVector(const Kernel& kernel, Journal& journal, const GateSite& site, const GateCode& gate);

private:
    Patches patches_;
};

} // namespace vesper::lnx
