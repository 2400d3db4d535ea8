#pragma once

#include "guest/page_holds.hpp"
#include "memory/mirror.hpp"

namespace vesper {

// The pages of one process that may not run until they have had a verdict.
//
// A compiler makes its code writable and executable in turn, which changes each entry twice. So its
// frames can be denied ahead of that, all at once, and the agent told that they are. Each is still
// judged when it runs. Such a denial outlasts the mapping, until the frame is wanted for other
// code.
class Denials {
public:
    Denials(Mirror::Space& space, Charge charge) : space_(space), holds_(std::move(charge)) {}

    const PageHolds& holds() const { return holds_; }

    void put(Va page, Rights::Hold hold) {
        drop(page_range(page));
        holds_.put(page, std::move(hold));
    }

    void drop(Range range) {
        unmark(range);
        holds_.drop(range);
    }

    // Whether the agent could be told of a page.
    bool has_room_at(Va page) const {
        const bool room = tables_.size() < table_limit || tables_.contains(table_of(page));
        if (!room) {
            count_limit("generated_code_blocks");
        }
        return room;
    }
    // Its denial must already be in force, if it has one. With none, the agent may only take the
    // right to execute away.
    void tell_agent(Va page) {
        const auto frame = holds_.frame_at(page);
        const uint64_t denied = frame ? VESPER_PUBLISHED | address_of(*frame).value : 0;
        tables_.insert(table_of(page));
        marked_.insert(page);
        space_.mark(page, std::array{VESPER_GENERATED | denied});
    }
    // A page at which a frame is denied, if the agent has been told of that.
    std::optional<Va> told_page_with(Gfn frame) const {
        // If it is denied at another page too, that one keeps it so.
        const auto page = holds_.page_with(frame);
        return page && marked_.contains(*page) ? page : std::nullopt;
    }

    // From now on, changes to these entries come to us. Any denial stays.
    void unmark(Range range) {
        for (auto next = marked_.lower_bound(range.begin);
             next != marked_.end() && *next < range.end; next = marked_.erase(next)) {
            if ((space_.mark_at(*next) & VESPER_GENERATED) !=
                0) { // Or a module has taken its place.
                space_.mark(*next, std::array{uint64_t{0}});
            }
        }
    }

private:
    // Each takes one of the agent's pages of marks, and modules need their share of those.
    static constexpr size_t table_limit = 128;
    static uint64_t table_of(Va page) { return page.value >> vesper_level_shift(2); }

    Mirror::Space& space_;
    PageHolds holds_;
    std::set<Va> marked_;
    std::set<uint64_t> tables_;
};

} // namespace vesper
