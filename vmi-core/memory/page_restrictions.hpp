#pragma once

#include <map>
#include <set>

#include "memory/budget.hpp"
#include "memory/permissions.hpp"

namespace vesper {

class PageRestrictions;

// For one guest: who restricts each frame, and at which page. An event finds its owner here.
class FrameOwners {
public:
    // Each once, in ascending order.
    std::vector<uint64_t> of(Gfn frame) const;

private:
    friend PageRestrictions;
    struct Entry {
        Gfn frame;
        const PageRestrictions* restrictions;
        Va page;

        friend auto operator<=>(const Entry&, const Entry&) = default;
    };
    std::set<Entry> entries_;
};

// One process's restrictions, at most one for each virtual page, found by page or by frame.
class PageRestrictions {
public:
    explicit PageRestrictions(FrameOwners& index, uint64_t owner = 0, Reservation reservation = {})
        : index_(index), owner_(owner), reservation_(std::move(reservation)) {}
    ~PageRestrictions() { drop({Va{0}, Va{UINT64_MAX}}); }
    PageRestrictions(const PageRestrictions&) = delete;
    PageRestrictions& operator=(const PageRestrictions&) = delete;

    // Past the reservation's limit, the restriction is dropped.
    void put(Va page, Permissions::Restriction restriction);
    void drop(Range range);

    std::optional<Gfn> frame_at(Va page) const;
    // One of the pages at which a frame is restricted.
    std::optional<Va> page_with(Gfn frame) const;
    const std::map<Va, Permissions::Restriction>& all() const { return by_page_; }

private:
    friend FrameOwners;

    FrameOwners& index_;
    uint64_t owner_;
    Reservation reservation_;
    std::map<Va, Permissions::Restriction> by_page_;
};

} // namespace vesper
