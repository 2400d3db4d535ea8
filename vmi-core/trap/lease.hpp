#pragma once

#include <functional>
#include <unordered_map>

#include "xen/machine.hpp"

namespace vesper {

// A hidden view in which all of RAM is read-only but for the frames lent out. Whatever else an
// instruction touches there comes to us as an event, so the CPU itself does the checking.
class Lease {
public:
    // Making a view is slow, and most guests never need this one. So it waits for first use.
    using MakeView = std::function<View&()>;
    explicit Lease(MakeView make_view) : make_view_(std::move(make_view)) {}

    uint16_t view() { return made().id(); }
    bool is(uint16_t view) const { return view_ != nullptr && view_->id() == view; }

    void grant(Gfn frame, Access access);
    void revoke(Gfn frame);
    void revoke_all();

private:
    View& made();

    MakeView make_view_;
    View* view_ = nullptr;
    std::unordered_map<Gfn, Access> granted_;
};

} // namespace vesper
