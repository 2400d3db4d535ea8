// Changes in what is protected, which go to the same places as alerts.
#pragma once

#include "report/alerts.hpp"

namespace vesper {

struct CoverageEvent {
    enum class Kind {
        started,
        stopped,
        heartbeat,
        policy_applied,
        attached,
        detached,
        resumed,
        uncovered,
        renamed
    };
    static constexpr Names<9> kind_names = {"started",        "stopped",   "heartbeat",
                                            "policy_applied", "attached",  "detached",
                                            "resumed",        "uncovered", "renamed"};

    Kind kind = Kind::heartbeat;
    std::string message;
    std::optional<Cause> cause;
    std::string reason;
    bool routine = true; // If not, it is an alert.
    std::optional<std::chrono::nanoseconds> duration;
    bool partial = false; // The gap began on another host, so this is only a part of it.

    std::string digest; // Of the policy in force.
    std::string_view mode;
    // On the host, where the event is not one guest's.
    struct Guests {
        size_t running = 0;
        size_t covered = 0;
        size_t protecting = 0;
    };
    std::optional<Guests> guests;
};

// In place of a guest's, for what concerns the whole host.
inline GuestName this_host() {
    return {host_name(), ""};
}

std::string to_ecs(const GuestName& guest, const CoverageEvent& event, WallTime time);

} // namespace vesper
