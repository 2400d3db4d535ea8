#include "memory/rights.hpp"

namespace vesper {
namespace {

// With more frames than this, one that nobody holds is forgotten at once.
constexpr size_t remembered_limit = 1 << 16;

} // namespace

void Rights::Hold::swap(Hold& other) noexcept {
    std::swap(rights_, other.rights_);
    std::swap(frame_, other.frame_);
    std::swap(denied_, other.denied_);
    std::swap(faults_, other.faults_);
}

Rights::Hold& Rights::Hold::operator=(Hold&& other) noexcept {
    Hold taken(std::move(other));
    swap(taken);
    return *this;
}

Rights::Hold::~Hold() {
    if (rights_ != nullptr) {
        rights_->count(*this, -1);
    }
}

Access Rights::Frame::wanted() const {
    // EPT has no way to allow writes without reads.
    return (no_read == 0 ? Access::r : Access::none) |
           (no_read == 0 && no_write == 0 ? Access::w : Access::none) |
           (no_execute == 0 ? Access::x : Access::none);
}

Rights::Hold Rights::deny(Gfn frame, Access denied, Faults faults) {
    Hold hold;
    hold.frame_ = frame;
    hold.denied_ = denied;
    hold.faults_ = faults;
    count(hold, 1);
    hold.rights_ = this;
    // Holds against writing are renewed all the time, even by those who wait for a step to end.
    if (((frames_.at(frame).in_view | Access::x) & denied) != Access::none) {
        for (const auto& listener : on_deny) {
            listener(frame);
        }
    }
    return hold;
}

Access Rights::allowed(Gfn frame) const {
    const auto found = frames_.find(frame);
    return found == frames_.end() ? Access::rwx : found->second.wanted();
}

void Rights::count(const Hold& hold, int step) {
    Frame& frame = frames_[hold.frame_];
    frame.no_read += includes(hold.denied_, Access::r) ? step : 0;
    frame.no_write += includes(hold.denied_, Access::w) ? step : 0;
    frame.no_execute += includes(hold.denied_, Access::x) ? step : 0;
    frame.to_agent += hold.faults_ == Faults::to_agent ? step : 0;
    queue_.push_back(hold.frame_);
}

void Rights::apply(bool loosen) {
    std::vector<FrameAccess> changes;
    std::vector<std::pair<Gfn, bool>> conversions;
    for (size_t i = loosen ? 0 : tightened_; i < queue_.size(); i++) {
        const auto found = frames_.find(queue_[i]);
        if (found == frames_.end()) {
            continue;
        }
        auto& [gfn, frame] = *found;
        const Access access = loosen ? frame.wanted() : frame.wanted() & frame.in_view;
        if (access != frame.in_view) {
            frame.in_view = access;
            changes.push_back({gfn, access});
        }
        // A frame with every right has no faults to route. It is left convertible, because the
        // guest often makes a table of it again.
        const bool crowded = access == Access::rwx && frames_.size() > remembered_limit;
        if ((frame.wanted() != Access::rwx || crowded) &&
            frame.convertible != (frame.to_agent > 0)) {
            frame.convertible = !frame.convertible;
            conversions.emplace_back(gfn, frame.convertible);
        }
        if (access == Access::rwx && !frame.convertible) {
            frames_.erase(found);
        }
    }
    if (loosen) {
        queue_.clear();
    }
    tightened_ = queue_.size();
    // Rights first: setting them may copy a whole superpage over a frame's other settings.
    view_.set(changes);
    for (const auto& [gfn, convertible] : conversions) {
        view_.set_convertible(gfn, convertible);
    }
}

} // namespace vesper
