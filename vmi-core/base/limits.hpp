// Counts how often each limit has been reached in this process, which serves one guest.
// docs/limits.md has a row for each.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <tuple>

namespace vesper {

constexpr auto limit_names = std::to_array<std::string_view>({
    "processes",
    "page_tables",
    "executable_pages",
    "module_blocks",
    "module_runs",
    "modules",
    "guarded_pages",
    "private_copies",
    "saved_pages",
    "code_ranges",
    "granting_calls",
    "hashed_bytes",
    "table_uses",
    "process_work",
    "event_work",
    "mapped_frames",
    "regions",
    "threads",
    "tasks",
    "path_bytes",
    "file_names",
    "mounts",
    "identities",
    "watched_ranges",
    "module_code",
    "module_cache",
    "generated_code_blocks",
    "fetch_retries",
    "suspended_processes",
    "apc_callers",
    "vad_makers",
    "pending_kills",
    "followed_calls",
    "working_set",
    "agent_marks",
    "agent_sites",
});

// One of those names. Any other does not compile.
struct LimitName {
    consteval LimitName(const char* name)
        : index(std::find(limit_names.begin(), limit_names.end(), name) - limit_names.begin()) {
        std::ignore = limit_names.at(index);
    }

    size_t index;
};

using LimitCounts = std::array<uint64_t, limit_names.size()>;

inline LimitCounts& limit_counts() {
    static LimitCounts counts{};
    return counts;
}

inline void count_limit(LimitName name) {
    limit_counts().at(name.index)++;
}

} // namespace vesper
