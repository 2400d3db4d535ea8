#include "xen/write_log.hpp"

#include <bit>
#include <cerrno>

#include "xen/libxc.hpp"
#include "xen/setup.hpp"

namespace vesper {

WriteLog::WriteLog(const Domain& domain) : domain_(domain) {
    require_unprotected();
    const int result = xc_shadow_control(domain.xc(), domain.id(),
                                         XEN_DOMCTL_SHADOW_OP_ENABLE_LOGDIRTY, nullptr, 0);
    if (result < 0 && errno == EINVAL) {
        throw Error("guest {}: Xen is logging its writes already, as it does for a migration, or "
                    "cannot since it has a PCI device",
                    domain.name());
    }
    domain.check(result, "log its writes, which is for dom0 to do");
}

WriteLog::~WriteLog() {
    domain_.warn(
        xc_shadow_control(domain_.xc(), domain_.id(), XEN_DOMCTL_SHADOW_OP_OFF, nullptr, 0),
        "stop logging its writes");
}

void WriteLog::require_unprotected() const {
    if (const GuestSetup setup = setup_of(domain_.host(), domain_.id());
        setup.ring_in_use || setup.views_in_use) {
        throw Error("guest {}: it is protected, and Xen's log would reset its rights; use `vesper "
                    "memory wss`, or run this under `vesper detach`",
                    domain_.name());
    }
}

std::vector<Gfn> WriteLog::take() {
    require_unprotected();
    const uint64_t frames = domain_.ram().back().end.value;
    const size_t words = frames / 64 + 1;
    const size_t pages = pages_for(words * sizeof(uint64_t));
    xc_hypercall_buffer_t buffer{};
    const auto* bits =
        static_cast<uint64_t*>(xc__hypercall_buffer_alloc_pages(domain_.xc(), &buffer, int(pages)));
    const bool taken = bits != nullptr &&
                       xc_logdirty_control(domain_.xc(), domain_.id(), XEN_DOMCTL_SHADOW_OP_CLEAN,
                                           &buffer, frames, 0, nullptr) >= 0;
    const int cause = errno;
    std::vector<Gfn> written;
    for (size_t i = 0; taken && i < words; i++) {
        for (uint64_t word = bits[i]; word != 0; word &= word - 1) {
            written.push_back(Gfn{i * 64 + std::countr_zero(word)});
        }
    }
    xc__hypercall_buffer_free_pages(domain_.xc(), &buffer, int(pages));
    errno = cause;
    domain_.check(taken ? 0 : -1, "read the log of its writes");
    return written;
}

} // namespace vesper
