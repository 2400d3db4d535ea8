// The files in vesperd's state folder that outlast a guest's journal. They go by the guest's UUID,
// so they also follow it to a new domain on this host.
#pragma once

#include <chrono>
#include <optional>
#include <set>
#include <string>

namespace vesper {

// For an IdentityStore.
std::string identity_path(const std::string& folder, const std::string& uuid);

// A time for which a guest has not been protected.
struct Gap {
    std::chrono::steady_clock::time_point since;
    std::string reason = "an earlier vesperd died";
    bool planned = false;
};

// One that cannot be saved is only logged: the next vesperd then tells of no gap.
void save_gap(const std::string& folder, const std::string& uuid, const Gap& gap);
// The saved one, which is then deleted.
std::optional<Gap> take_gap(const std::string& folder, const std::string& uuid);

// Deletes the files of guests that are not among these. Identities are kept for a day, in case the
// guest was only saved.
void sweep_state_files(const std::string& folder, const std::set<std::string>& uuids);

} // namespace vesper
