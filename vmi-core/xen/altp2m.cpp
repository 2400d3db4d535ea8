#include "xen/altp2m.hpp"

#include <cerrno>

#include "xen/libxc.hpp"

namespace vesper {
namespace {

static_assert(XENMEM_access_r == int(Access::r) && XENMEM_access_w == int(Access::w) &&
              XENMEM_access_x == int(Access::x) && XENMEM_access_rwx == int(Access::rwx));

// The guest's, the agent's, and the two that trap/ may ask for.
constexpr uint64_t view_count = 4;
constexpr uint64_t sweep_batch = 4096;

class XenView final : public View {
public:
    XenView(const Domain& domain, const std::list<std::unique_ptr<View>>& all)
        : domain_(domain), all_(all) {
        domain.check(xc_altp2m_create_view(domain.xc(), domain.id(), XENMEM_access_rwx, &id_),
                     "create a view");
    }

    uint16_t id() const override { return id_; }

    void set(std::span<const FrameAccess> changes) override {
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
            domain_.check(xc_altp2m_set_mem_access_multi(domain_.xc(), domain_.id(), id_,
                                                         access.data(), frames.data(),
                                                         frames.size()),
                          "set frames' rights");
        }
    }

    void set_convertible(Gfn frame, bool convertible) override {
        domain_.check(
            xc_altp2m_set_suppress_ve(domain_.xc(), domain_.id(), id_, frame.value, !convertible),
            "choose where a frame's faults go");
    }

    void remap(Gfn frame, Gfn content) override {
        domain_.check(
            xc_altp2m_change_gfn(domain_.xc(), domain_.id(), id_, frame.value, content.value),
            "remap a frame");
    }

    // Writing the host's entry overwrites the frame in every view. Asking Xen to drop just this one
    // would flag each vCPU to flush a device model's cache, and in a guest without one the vCPU
    // would then run on before taking the registers of our answer.
    void restore(Gfn frame) override {
        domain_.check(
            xc_set_mem_access(domain_.xc(), domain_.id(), XENMEM_access_rwx, frame.value, 1),
            "restore a frame");
        const FrameAccess read_only{frame, Access::r};
        for (const auto& view : all_) {
            if (view != all_.front()) {
                view->set({&read_only, 1});
            }
        }
    }

private:
    const Domain& domain_;
    const std::list<std::unique_ptr<View>>& all_;
    uint16_t id_ = 0;
};

} // namespace

Altp2m::Altp2m(const Domain& domain) : domain_(domain) {
    domain.check(xc_get_paging_mempool_size(domain.xc(), domain.id(), &pool_bytes_),
                 "read the size of its EPT pool");
    try {
        // Xen crashes a guest whose pool runs dry. A fully split view takes 1/512 of RAM.
        const uint64_t per_view = pages_for(domain.memory_limit_kib() * 1024 / 512) + 64;
        const uint64_t pool = pool_bytes_ + view_count * per_view * page_size;
        domain.check(xc_set_paging_mempool_size(domain.xc(), domain.id(), pool),
                     "grow its EPT pool; free some of the host's memory");
        domain.check(xc_altp2m_set_domain_state(domain.xc(), domain.id(), true), "turn altp2m on");
        domain.check(xc_altp2m_switch_to_view(domain.xc(), domain.id(), create().id()),
                     "switch its view");
        // VMFUNC works from user mode, and view 0 has every right.
        domain.check(xc_altp2m_set_visibility(domain.xc(), domain.id(), 0, false), "hide view 0");
    } catch (...) {
        turn_off();
        throw;
    }
}

Altp2m::~Altp2m() {
    turn_off();
}

void Altp2m::turn_off() noexcept {
    domain_.warn(xc_altp2m_set_domain_state(domain_.xc(), domain_.id(), false), "turn altp2m off");
    domain_.warn(xc_set_paging_mempool_size(domain_.xc(), domain_.id(), pool_bytes_),
                 "shrink its EPT pool");
}

View& Altp2m::create() {
    return *views_.emplace_back(std::make_unique<XenView>(domain_, views_));
}

View& Altp2m::create_read_only(Reach reach) {
    // A new view is visible and has every right until we are done with it.
    const Domain::Pause pause(domain_);
    View& view = create();
    if (reach == Reach::hidden) {
        domain_.check(xc_altp2m_set_visibility(domain_.xc(), domain_.id(), view.id(), false),
                      "hide a view");
    }
    // Xen 4.17 ignores a view's default rights, so each frame has to be set.
    std::vector<FrameAccess> batch;
    for (const Frames ram : domain_.ram()) {
        for (Gfn frame = ram.begin; frame < ram.end; frame += 1) {
            batch.push_back({frame, Access::r});
            if (batch.size() == sweep_batch || frame + 1 == ram.end) {
                view.set(batch);
                batch.clear();
            }
        }
    }
    return view;
}

bool Altp2m::enable_ve(unsigned vcpu, Gfn information) {
    const int result =
        xc_altp2m_set_vcpu_enable_notify(domain_.xc(), domain_.id(), vcpu, information.value);
    if (result < 0 && errno == EOPNOTSUPP) {
        return false;
    }
    domain_.check(result, "enable #VE");
    return true;
}

void Altp2m::disable_ve(unsigned vcpu) noexcept {
    domain_.warn(xc_altp2m_set_vcpu_disable_notify(domain_.xc(), domain_.id(), vcpu),
                 "disable #VE");
}

} // namespace vesper
