#pragma once

#include "os/system.hpp"
#include "os/windows/kernel.hpp"

namespace vesper::nt {

// The page that vesper.sys offers.
GateSite gate_site(const Kernel& kernel, Va offered);

// PatchGuard checks the IDT and the kernel's code, so neither is changed. The CPU merely executes
// other bytes: the gate in the driver's page, and a jump to it in Windows' own #VE handler, which
// is entered after KVA shadow's switch of roots.
class Door final : public System::Door {
public:
    Door(const Kernel& kernel, Hooks& hooks, const GateSite& site, const GateCode& gate);
    ~Door() override;
    Door(const Door&) = delete;
    Door& operator=(const Door&) = delete;

private:
    Hooks& hooks_;
    Gpa handler_;
    Gpa page_;
};

} // namespace vesper::nt
