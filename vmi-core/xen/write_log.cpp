#include "xen/write_log.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <filesystem>
#include <fstream>

#include "xen/libxc.hpp"
#include "xen/setup.hpp"

namespace vesper {

namespace {

// A migration takes the log over unasked, and would then lose each page that we took from it. The
// program that copies a guest starts before it does so.
bool is_being_copied(uint32_t domain) {
    const std::string id = std::to_string(domain);
    std::error_code ignored;
    for (const auto& process : std::filesystem::directory_iterator("/proc", ignored)) {
        std::ifstream line(process.path() / "cmdline");
        std::vector<std::string> words;
        for (std::string word; std::getline(line, word, '\0');) {
            words.push_back(word);
        }
        const auto option = std::ranges::find(words, "-domid");
        if ((words.size() > 4 && words[1] == "--save-domain" && words[4] == id) ||
            (words.end() - option > 1 && option[1] == id &&
             (words[0].ends_with("xenguest") || words[0].ends_with("emu-manager")))) {
            return true;
        }
    }
    return false;
}

} // namespace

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
    if (is_being_copied(domain_.id())) {
        return;
    }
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
    if (is_being_copied(domain_.id())) {
        throw Error("guest {}: it is being migrated or saved, and that needs Xen's log",
                    domain_.name());
    }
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
