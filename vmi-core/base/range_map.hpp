#pragma once

#include <map>
#include <vector>

#include "base/address.hpp"

namespace vesper {

// A value for each of some ranges of addresses. Neighbours with equal values are one range.
template <class T>
class RangeMap {
public:
    struct Entry {
        Range range;
        T value;
    };

    size_t size() const { return entries_.size(); }

    // Null if there is none.
    const Entry* at(Va address) const {
        const auto next = entries_.upper_bound(address);
        return next != entries_.end() && next->second.range.contains(address) ? &next->second
                                                                              : nullptr;
    }
    bool overlaps(Range range) const {
        const auto next = entries_.upper_bound(range.begin);
        return next != entries_.end() && next->second.range.overlaps(range);
    }
    // Whether one entry holds all of it.
    bool contains(Range range) const {
        const Entry* entry = at(range.begin);
        return entry != nullptr && range.end <= entry->range.end;
    }
    // Cut to `range`, and in order.
    std::vector<Entry> within(Range range) const {
        std::vector<Entry> found;
        for (auto next = entries_.upper_bound(range.begin);
             next != entries_.end() && next->second.range.overlaps(range); ++next) {
            found.push_back({next->second.range & range, next->second.value});
        }
        return found;
    }

    // Each of these adds two entries at most.
    void erase(Range range) {
        while (overlaps(range)) {
            const Entry old = entries_.extract(entries_.upper_bound(range.begin)).mapped();
            for (const Range rest :
                 {Range{old.range.begin, range.begin}, Range{range.end, old.range.end}}) {
                if (!rest.empty()) {
                    entries_.emplace(rest.end, Entry{rest, old.value});
                }
            }
        }
    }
    void assign(Range range, const T& value) {
        if (range.empty()) {
            return;
        }
        for (const Va neighbour : {range.begin - 1, range.end}) {
            if (const Entry* entry = at(neighbour); entry != nullptr && entry->value == value) {
                range = {std::min(range.begin, entry->range.begin),
                         std::max(range.end, entry->range.end)};
            }
        }
        erase(range);
        entries_.emplace(range.end, Entry{range, value});
    }

private:
    std::map<Va, Entry> entries_; // By their ends.
};

} // namespace vesper
