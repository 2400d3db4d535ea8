// vesper link
#include <spdlog/spdlog.h>

#include "cli/commands.hpp"
#include "xen/appliance.hpp"

namespace vesper {

void link_appliance(const LinkOptions& options) {
    using namespace std::chrono_literals;
    spdlog::set_pattern("vesper: %l: %v");
    const Host host;
    const ApplianceLink link(host);
    if (options.check) {
        fmt::print("This host can run the security VM.\n");
        return;
    }
    for (std::optional<size_t> before;; link.wait(1s)) {
        for (const DomainInfo& guest : host.guests()) {
            if (guest.running && guest.uuid == options.label) {
                link.label(guest);
            }
        }
        if (const size_t now = link.grant(); std::exchange(before, now) != now) {
            spdlog::info("security VMs running: {}", now);
        }
    }
}

} // namespace vesper
