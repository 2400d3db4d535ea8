#pragma once

#include <cstdint>

namespace vesper {

// Tells the time that a worker spends in calls to Xen from the rest, by the time-stamp counter.
class InXen {
public:
    InXen() { ticks_ -= __builtin_ia32_rdtsc(); }
    ~InXen() { ticks_ += __builtin_ia32_rdtsc(); }
    InXen(const InXen&) = delete;
    InXen& operator=(const InXen&) = delete;

    // A clock that stands still while one exists.
    static uint64_t own_ticks() { return __builtin_ia32_rdtsc() - ticks_; }

private:
    static inline uint64_t ticks_ = 0;
};

} // namespace vesper
