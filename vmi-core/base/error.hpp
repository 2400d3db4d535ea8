#pragma once

#include <cstdint>
#include <stdexcept>
#include <utility>

#include <fmt/core.h>

#include "base/limits.hpp"

namespace vesper {

// A failure that a person will read: what went wrong, where, and what to do about it.
struct Error : std::runtime_error {
    template <class... Args>
    explicit Error(fmt::format_string<Args...> format, Args&&... args)
        : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// The guest's memory does not hold what it should. The guest can cause this at will, so it ends
// the current event at most.
struct GuestFault : Error {
    using Error::Error;
};

// The guest has more of something than we will walk. An ordinary program can cause this.
struct PastLimit : GuestFault {
    PastLimit(LimitName name, uint64_t limit, const char* unit)
        : GuestFault("there are more than the limit of {} {}", limit, unit), limit(limit),
          unit(unit) {
        count_limit(name);
    }

    uint64_t limit;
    const char* unit; // A literal.
};

} // namespace vesper
