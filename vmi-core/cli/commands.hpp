// What the commands do, apart from how their arguments are spelt.
#pragma once

#include "guest/journal_file.hpp"
#include "os/discovery.hpp"

namespace vesper {

struct ProfileOptions {
    std::string file;
    std::string folder = default_profiles;
    std::string out;
};
void check_profile_file(const ProfileOptions& options);
void import_profile(const ProfileOptions& options);
void list_profiles(const ProfileOptions& options);

struct InspectOptions {
    std::string guest;
    std::string memory;
    std::string image;
    std::string profile = default_profiles;
    bool json = false;
};
void inspect(const InspectOptions& options);

struct RecoverOptions {
    std::string guest; // Empty for all.
    std::string state = default_state;
};
void recover_guests(const RecoverOptions& options);

} // namespace vesper
