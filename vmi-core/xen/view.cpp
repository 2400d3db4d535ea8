#include "xen/view.hpp"

#include <cerrno>

#include "xen/libxc.hpp"

namespace vesper {
namespace {

static_assert(XENMEM_access_r == int(Access::r) && XENMEM_access_w == int(Access::w) &&
              XENMEM_access_x == int(Access::x) && XENMEM_access_rwx == int(Access::rwx));

constexpr uint64_t sweep_batch = 4096;

} // namespace

std::optional<Access> read_access(const Domain& domain, uint16_t view, Gfn frame) {
    xenmem_access_t access{};
    const int result =
        view == 0 ? xc_get_mem_access(domain.xc(), domain.id(), frame.value, &access)
                  : xc_altp2m_get_mem_access(domain.xc(), domain.id(), view, frame.value, &access);
    // The host's table calls it invalid to ask beyond the highest frame.
    if (result < 0 && (errno == ESRCH || (view == 0 && errno == EINVAL))) {
        return std::nullopt;
    }
    domain.check(result, "read a frame's rights");
    return Access(access);
}

void set_in_host(const Domain& domain, Gfn frame, Access access) {
    domain.check(
        xc_set_mem_access(domain.xc(), domain.id(), xenmem_access_t(access), frame.value, 1),
        "set a frame's rights");
}

XenView::XenView(const Domain& domain, Access base, std::function<void(Gfn)> restore_all)
    : domain_(domain), base_(base), restore_all_(std::move(restore_all)) {
    domain.check(xc_altp2m_create_view(domain.xc(), domain.id(), XENMEM_access_rwx, &id_),
                 "create a view");
}

XenView::Entry XenView::plain(Gfn frame) const {
    return {domain_.journal().annex.contains(frame) ? Access::none : base_};
}

XenView::Entry XenView::wanted(Gfn frame) const {
    const auto found = entries_.find(frame);
    return found == entries_.end() ? plain(frame) : found->second;
}

void XenView::remember(Gfn frame, const Entry& entry) {
    if (entry == plain(frame)) {
        entries_.erase(frame);
    } else {
        entries_[frame] = entry;
    }
}

void XenView::send(std::span<const FrameAccess> changes) const {
    if (changes.size() == 1) { // The batch call first copies two arrays to Xen.
        const auto access = xenmem_access_t(changes[0].access);
        const uint64_t frame = changes[0].frame.value;
        domain_.check(xc_altp2m_set_mem_access(domain_.xc(), domain_.id(), id_, frame, access),
                      "set a frame's rights");
    } else if (!changes.empty()) {
        std::vector<uint64_t> frames;
        std::vector<uint8_t> access;
        for (const FrameAccess& change : changes) {
            frames.push_back(change.frame.value);
            access.push_back(uint8_t(change.access));
        }
        domain_.check(xc_altp2m_set_mem_access_multi(domain_.xc(), domain_.id(), id_, access.data(),
                                                     frames.data(), frames.size()),
                      "set frames' rights");
    }
}

void XenView::set(std::span<const FrameAccess> changes) {
    for (const auto [frame, access] : changes) {
        Entry entry = wanted(frame);
        entry.access = access;
        remember(frame, entry);
    }
    send(changes);
    if (base_ == Access::rwx) {
        confirm(changes);
    }
}

// In log-dirty mode, Xen reports success but skips a frame that the view has not met. The view will
// take that frame from the host, so it is made to fault there. Each frame is read back only once.
void XenView::confirm(std::span<const FrameAccess> changes) {
    met_.resize(domain_.ram().back().end.value);
    for (const auto [frame, access] : changes) {
        if (access == Access::rwx || frame.value >= met_.size() || met_[frame.value]) {
            continue;
        }
        met_[frame.value] = read(frame).has_value();
        if (!met_[frame.value] && read_access(domain_, 0, frame) == Access::rwx) {
            set_in_host(domain_, frame, Access::r);
        }
    }
}

std::optional<Access> XenView::read(Gfn frame) const {
    return read_access(domain_, id_, frame);
}

void XenView::set_convertible(Gfn frame, bool convertible) {
    Entry entry = wanted(frame);
    entry.convertible = convertible;
    remember(frame, entry);
    const int result =
        xc_altp2m_set_suppress_ve(domain_.xc(), domain_.id(), id_, frame.value, !convertible);
    // The guest has given the frame up.
    domain_.check(result < 0 && errno == ESRCH ? 0 : result, "choose where a frame's faults go");
}

void XenView::remap(Gfn frame, Gfn content) {
    remember(frame, {wanted(content).access, false, content});
    remapped_.insert(frame);
    // Once the view has met it, we can still do this in log-dirty mode.
    const FrameAccess meeting{content, wanted(content).access};
    send({&meeting, 1});
    domain_.check(xc_altp2m_change_gfn(domain_.xc(), domain_.id(), id_, frame.value, content.value),
                  "remap a frame");
}

void XenView::sweep() {
    std::vector<FrameAccess> batch;
    for (const Frames ram : domain_.ram()) {
        for (Gfn frame = ram.begin; frame < ram.end; frame += 1) {
            batch.push_back({frame, base_});
            if (batch.size() == sweep_batch || frame + 1 == ram.end) {
                send(batch);
                batch.clear();
                domain_.progress();
            }
        }
    }
}

void XenView::forget(Gfn frame) {
    entries_.erase(frame);
    remapped_.erase(frame);
}

void XenView::rewrite(Gfn frame) {
    const Entry entry = wanted(frame);
    if (entry.content) {
        remap(frame, *entry.content);
    }
    const FrameAccess change{frame, entry.access};
    set({&change, 1});
    if (entry.convertible) {
        set_convertible(frame, true);
    }
}

bool XenView::emptied() const {
    return !remapped_.empty() && read(*remapped_.begin()).value_or(Access::rwx) == Access::rwx;
}

} // namespace vesper
