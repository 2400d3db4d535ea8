// How the host and its guests are set up. Asking changes nothing.
#pragma once

#include "xen/host.hpp"

namespace vesper {

// With more, some could be asleep inside Xen, waiting for room on the event ring. Xen would then
// refuse to close the ring of a worker that had died, and the guest would hang for good.
constexpr unsigned most_vcpus = 8;

// From this version, a view takes its own default rights for a frame that it has not met, and not
// the host's. We rely on the host's to hide our frames, and to catch those that Xen resets.
constexpr std::pair first_unsafe_version(4, 19);
constexpr const char* unsafe_version_cause =
    "its altp2m views do not inherit the host's rights, so protection would fail without notice";

std::pair<int, int> version_of(const Host& host);

struct HostSetup {
    std::pair<int, int> version;
    std::string options; // Xen's command line.
    bool intel = false;
    bool has_hvm = false;
    bool has_hap = false;
    uint64_t free_mib = 0;
    std::string console; // Only there does Xen tell of VMFUNC and #VE, until that is overwritten.
};
HostSetup setup_of(const Host& host);

struct GuestSetup {
    enum class Altp2m { off, external, open };

    bool uses_ept = false;
    Altp2m altp2m = Altp2m::off;
    bool views_in_use = false;
    bool ring_in_use = false;
    bool populates_on_demand = false;
    unsigned vcpus = 0;
    uint64_t memory_mib = 0;
};
GuestSetup setup_of(const Host& host, uint32_t domain);

} // namespace vesper
