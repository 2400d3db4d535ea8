#pragma once

#include <cstdint>
#include <deque>

namespace vesper {

// Tells when a count that only grows has settled. No guest is ever quite still, so it may creep by
// a thousandth.
class Steadiness {
public:
    explicit Steadiness(double seconds) : window_(seconds) {}

    bool add(double time, uint64_t count) {
        seen_.push_back({time, count});
        while (seen_.size() > 1 && time - seen_[1].time >= window_) {
            seen_.pop_front();
        }
        return time - seen_.front().time >= window_ &&
               (count - seen_.front().count) * 1000 <= count;
    }

private:
    struct Point {
        double time;
        uint64_t count;
    };

    double window_;
    std::deque<Point> seen_;
};

} // namespace vesper
