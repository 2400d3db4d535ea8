#include "guest/state_files.hpp"

#include <filesystem>
#include <fstream>

#include <spdlog/spdlog.h>

#include "base/error.hpp"
#include "base/files.hpp"

namespace vesper {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view identity_extension = ".identities";
constexpr std::string_view gap_extension = ".gap";

std::string gap_path(const std::string& folder, const std::string& uuid) {
    return fmt::format("{}/{}{}", folder, uuid, gap_extension);
}

} // namespace

std::string identity_path(const std::string& folder, const std::string& uuid) {
    return fmt::format("{}/{}{}", folder, uuid, identity_extension);
}

void save_gap(const std::string& folder, const std::string& uuid, const Gap& gap) {
    try {
        replace_file(gap_path(folder, uuid),
                     fmt::format("{} {:d} {}", gap.since.time_since_epoch().count(), gap.planned,
                                 gap.reason));
    } catch (const Error& error) {
        spdlog::warn("{}", error.what());
    }
}

std::optional<Gap> take_gap(const std::string& folder, const std::string& uuid) {
    using Clock = std::chrono::steady_clock;
    const std::string path = gap_path(folder, uuid);
    std::ifstream file(path);
    std::remove(path.c_str());
    Gap gap;
    Clock::rep ticks = 0;
    std::getline(file >> ticks >> gap.planned >> std::ws, gap.reason, '\0');
    gap.since = Clock::time_point(Clock::duration(ticks));
    return file && gap.since <= Clock::now() ? std::optional(gap) : std::nullopt;
}

void sweep_state_files(const std::string& folder, const std::set<std::string>& uuids) {
    const auto yesterday = fs::file_time_type::clock::now() - std::chrono::days(1);
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator(folder, ignored)) {
        const fs::path& path = entry.path();
        if (!uuids.contains(path.stem()) &&
            (path.extension() == gap_extension || (path.extension() == identity_extension &&
                                                   entry.last_write_time(ignored) < yesterday))) {
            fs::remove(path, ignored);
        }
    }
}

} // namespace vesper
