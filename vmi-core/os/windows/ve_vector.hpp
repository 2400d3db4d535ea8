#pragma once

#include "os/guest_os.hpp"
#include "os/windows/kernel.hpp"

namespace vesper::nt {

// The page that vesper.sys offers.
GateSite gate_site(const Kernel& kernel, Va offered);

// PatchGuard checks the IDT and the kernel's code, so neither is changed. The CPU merely executes
// other bytes: the gate in the driver's page, and a jump to it in Windows' own #VE handler, which
// is entered after KVA shadow's switch of roots.
class VeVector final : public GuestOs::VeVector {
public:
    VeVector(const Kernel& kernel, Breakpoints& breakpoints, const GateSite& site,
             const GateCode& gate);
    ~VeVector() override;
    VeVector(const VeVector&) = delete;
    VeVector& operator=(const VeVector&) = delete;

private:
    Breakpoints& breakpoints_;
    Gpa handler_;
    Gpa page_;
};

} // namespace vesper::nt
