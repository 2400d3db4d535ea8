#pragma once

#include <map>

#include "os/windows/kernel.hpp"

namespace vesper::nt {

// Turns the kernel's paths, \Device\HarddiskVolume3\a.exe, into the ones that people write.
class Paths {
public:
    explicit Paths(const Kernel& kernel) : kernel_(kernel) {}

    // One on a device with no drive letter stays as it is.
    std::string friendly(const std::string& path) const;
    // Of a _FILE_OBJECT.
    std::string of_file(Va file) const;

private:
    std::string with_drive(const std::string& path) const;
    Va name_record(Va object) const;
    std::string full_name(Va object) const;
    struct Listing {
        std::map<std::string, Va> objects;
        bool whole = true; // Or else some names are paged out.
    };
    Listing list(Va directory) const;
    bool read_drives() const;

    const Kernel& kernel_;
    // Device, in upper case, to letter. It is pageable, and seldom changes.
    mutable std::map<std::string, std::string> drives_;
};

} // namespace vesper::nt
