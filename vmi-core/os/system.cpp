#include "os/system.hpp"

#include "os/linux/linux.hpp"

namespace vesper {

void check_profile(Profile& profile) {
    const lnx::Layout layout(profile);
}

std::unique_ptr<System> find_system(Profile& profile, PhysicalMemory& memory,
                                    const std::vector<CpuState>& cpus) {
    return std::make_unique<lnx::Linux>(lnx::Kernel(profile, memory, cpus));
}

} // namespace vesper
