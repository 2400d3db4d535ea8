#include "xen/survey.hpp"

#include <cerrno>

#include "xen/libxc.hpp"

extern "C" {
#include <xencall.h>
}

namespace vesper {
namespace {

// Xen reads one frame's rights to a call, so the calls go together, as a multicall.
void read_missing(const Domain& domain, uint16_t view, Gfn first,
                  std::span<std::optional<Access>> permissions) {
    xencall_handle* handle = xc_interface_xcall_handle(domain.xc());
    const auto release = [handle](void* buffer) { xencall_free_buffer(handle, buffer); };
    const std::unique_ptr<void, decltype(release)> buffer(
        xencall_alloc_buffer(handle, permissions.size() *
                                         (sizeof(multicall_entry_t) + sizeof(xen_hvm_altp2m_op))),
        release);
    domain.check(buffer ? 0 : -1, "make room to read its rights");
    auto* calls = static_cast<multicall_entry_t*>(buffer.get());
    auto* questions = reinterpret_cast<xen_hvm_altp2m_op*>(calls + permissions.size());

    size_t count = 0;
    for (size_t i = 0; i < permissions.size(); i++) {
        if (!permissions[i]) {
            xen_hvm_altp2m_op& question = questions[i];
            question = {HVMOP_ALTP2M_INTERFACE_VERSION, HVMOP_altp2m_get_mem_access,
                        domid_t(domain.id())};
            question.u.mem_access = {.view = view, .gfn = first.value + i};
            calls[count++] = {
                __HYPERVISOR_hvm_op, 0, {HVMOP_altp2m, reinterpret_cast<uintptr_t>(&question)}};
        }
    }
    domain.check(
        xencall2(handle, __HYPERVISOR_multicall, reinterpret_cast<uintptr_t>(calls), count),
        "read its frames' rights");
    for (size_t i = 0; i < permissions.size(); i++) {
        if (!permissions[i]) {
            errno = -int((calls++)->result);
            domain.check(errno == 0 || errno == ESRCH ? 0 : -1, "read a frame's rights");
            if (errno == 0) {
                permissions[i] = Access(questions[i].u.mem_access.access);
            }
        }
    }
}

} // namespace

std::vector<std::optional<Access>> survey(const Domain& domain, uint16_t view, Frames frames) {
    // libxencall keeps buffers of one page for reuse, and maps each larger one afresh.
    constexpr size_t batch =
        page_size / (sizeof(multicall_entry_t) + sizeof(xen_hvm_altp2m_op)) - 1;
    std::vector<std::optional<Access>> permissions(frames.size());
    for (size_t done = 0; done < permissions.size(); done += batch) {
        const auto part =
            std::span(permissions).subspan(done, std::min(batch, permissions.size() - done));
        read_missing(domain, view, frames.begin + done, part);
        read_missing(domain, 0, frames.begin + done, part);
        domain.progress();
    }
    return permissions;
}

} // namespace vesper
