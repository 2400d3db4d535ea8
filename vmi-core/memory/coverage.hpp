#pragma once

#include <map>

#include "base/address.hpp"
#include "base/limits.hpp"
#include "vesper/paging.h"

namespace vesper {

// The addresses of a space whose page tables are watched, in whole leaf tables. Once narrowed, it
// only grows: a thread may be about to map anything that it has been told of.
class Coverage {
public:
    bool is_whole() const { return whole_; }
    void narrow() { whole_ = false; }

    bool overlaps(Range range) const {
        const auto next = ranges_.upper_bound(range.begin);
        return whole_ || (next != ranges_.end() && next->second < range.end);
    }

    // The parts of `range` that it has, in order.
    template <class Visit>
    void for_each_in(Range range, const Visit& visit) const {
        for (auto next = ranges_.upper_bound(range.begin);
             next != ranges_.end() && next->second < range.end; ++next) {
            visit(Range{next->second, next->first} & range);
        }
    }

    // Returns a range that holds all that is new. It is empty if nothing is.
    Range add(Range range) {
        if (whole_ || range.empty()) {
            return {};
        }
        range = {range.begin - range.begin.value % table_span,
                 range.end + (table_span - 1) - (range.end.value + table_span - 1) % table_span};
        auto next = ranges_.lower_bound(range.begin);
        if (next != ranges_.end() && next->second <= range.begin && range.end <= next->first) {
            return {};
        }
        if (ranges_.size() == range_limit) {
            count_limit("watched_ranges");
            range = user_range;
        }
        if (range == user_range) {
            *this = {};
            return user_range;
        }
        Range merged = range;
        for (; next != ranges_.end() && next->second <= range.end; next = ranges_.erase(next)) {
            merged = {std::min(merged.begin, next->second), std::max(merged.end, next->first)};
        }
        ranges_[merged.end] = merged.begin;
        return range;
    }

private:
    static constexpr uint64_t table_span = VESPER_ENTRIES * page_size;
    static constexpr size_t range_limit = 1024; // Past it, all is watched.

    bool whole_ = true;
    std::map<Va, Va> ranges_; // From each end to its beginning.
};

} // namespace vesper
