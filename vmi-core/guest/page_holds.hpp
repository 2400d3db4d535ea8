#pragma once

#include <map>
#include <set>

#include "memory/budget.hpp"
#include "memory/rights.hpp"

namespace vesper {

// One process's holds, at most one for each virtual page, found by page or by frame.
class PageHolds {
public:
    PageHolds() = default;
    explicit PageHolds(Charge charge) : charge_(std::move(charge)) {}

    // Past the charge's limit, the hold is let go.
    void put(Va page, Rights::Hold hold) {
        drop(page_range(page));
        if (charge_.grow(1)) {
            by_frame_.emplace(hold.frame(), page);
            holds_.emplace(page, std::move(hold));
        }
    }

    void drop(Range range) {
        auto next = holds_.lower_bound(range.begin);
        while (next != holds_.end() && next->first < range.end) {
            by_frame_.erase({next->second.frame(), next->first});
            next = holds_.erase(next);
        }
        charge_.set(holds_.size());
    }

    std::optional<Gfn> frame_at(Va page) const {
        const auto found = holds_.find(page);
        return found == holds_.end() ? std::nullopt : std::optional(found->second.frame());
    }

    const std::map<Va, Rights::Hold>& all() const { return holds_; }

    // One of the pages at which a frame is held.
    std::optional<Va> page_with(Gfn frame) const {
        const auto found = by_frame_.lower_bound({frame, Va{}});
        return found != by_frame_.end() && found->first == frame ? std::optional(found->second)
                                                                 : std::nullopt;
    }

private:
    Charge charge_;
    std::map<Va, Rights::Hold> holds_;
    std::set<std::pair<Gfn, Va>> by_frame_;
};

} // namespace vesper
