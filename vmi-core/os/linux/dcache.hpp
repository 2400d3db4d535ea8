// Follows a path through the kernel's cache of names. We cannot read the guest's disks, so a name
// that the guest has not looked up lately is unknown. All of this needs Layout::naming.
#pragma once

#include "os/guest_os.hpp"
#include "os/linux/mounts.hpp"

namespace vesper::lnx {

struct Resolution {
    PathLookup::Outcome outcome = PathLookup::Outcome::found;
    Path place;       // As far as the path could be followed.
    std::string rest; // What is left of it from there, with a slash before each name.
    // For each link on the way, a full path that leads to the same place through that link.
    std::vector<std::string> links;
    bool at_unreadable_link = false;
};

// A path that does not start with a slash starts from `folder`.
Resolution resolve(const Kernel& kernel, const MountTable& mounts, Path folder,
                   std::string_view path);

// The kernel's full_name_hash().
uint32_t hash_of_name(Va parent, std::string_view name);

} // namespace vesper::lnx
