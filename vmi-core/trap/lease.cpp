#include "trap/lease.hpp"

#include <vector>

namespace vesper {

Lease::Lease(MakeView make_view, Rights& rights)
    : make_view_(std::move(make_view)), rights_(rights),
      listener_(rights.on_deny.insert(rights.on_deny.end(), [this](Gfn frame) { revoke(frame); })) {
}

View& Lease::made() {
    if (view_ == nullptr) {
        view_ = &make_view_();
    }
    return *view_;
}

void Lease::grant(Gfn frame, Access access) {
    // A loan can last while all of RAM is written. Whatever is still needed will fault again.
    constexpr size_t granted_limit = 1 << 16;
    if (granted_.size() == granted_limit) {
        revoke_all();
    }
    Access& granted = granted_[frame];
    granted = granted | access | Access::r;
    const FrameAccess change{frame, granted};
    made().set({&change, 1});
}

void Lease::revoke(Gfn frame) {
    if (granted_.erase(frame) != 0) {
        const FrameAccess change{frame, Access::r};
        view_->set({&change, 1});
    }
}

void Lease::revoke_all() {
    std::vector<FrameAccess> changes;
    for (const auto& [frame, access] : granted_) {
        changes.push_back({frame, Access::r});
    }
    granted_.clear();
    made().set(changes);
}

} // namespace vesper
