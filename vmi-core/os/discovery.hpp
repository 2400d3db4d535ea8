#pragma once

#include "base/error.hpp"
#include "os/guest_os.hpp"
#include "os/profile.hpp"

namespace vesper {

constexpr const char* default_profiles = "/var/lib/vesper/profiles";

// Throws an Error that names everything missing, unless the profile has all that we need.
void check_profile(Profile& profile);

// What a checked profile is called in a folder, and the kernel that it is of.
struct ProfileName {
    std::string file;
    std::string kernel;
};
ProfileName name_of(Profile& profile);

// One profile, or a folder of imported ones.
class Profiles {
public:
    // One profile is checked at once.
    explicit Profiles(std::string path);

    const std::string& path() const { return path_; }
    // Those that are Linux's, or the one of this Windows kernel.
    std::vector<Profile*> candidates(const std::string& windows_id);
    // The command that would put a file where we look.
    std::string import_command(std::string_view file) const;

private:
    std::string path_;
    bool is_folder_;
    std::vector<std::unique_ptr<Profile>> loaded_;
};

// There is no kernel to protect, though there may be one later.
struct NotBooted : Error {
    using Error::Error;
};

// Each finds a kernel without changing anything: in a paused guest, or in memory alone.
std::unique_ptr<GuestOs> find_os(Profiles& profiles, PhysicalMemory& memory,
                                 const std::vector<CpuState>& cpus);
std::unique_ptr<GuestOs> find_os(Profiles& profiles, PhysicalMemory& memory, Frames frames);

} // namespace vesper
