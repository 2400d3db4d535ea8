#include "xen/notices.hpp"

#include <utility>

#include "xen/libxc.hpp"

namespace vesper {
namespace {

constexpr const char* request_key = "control/shutdown";

} // namespace

Notices::Notices(const Domain& domain) : domain_(domain) {
    xs_handle* store = domain.host().store();
    const auto watch = [&](const char* key) {
        return xs_watch(store, Host::path_of(domain.id(), key).c_str(), key);
    };
    const bool watching =
        watch(request_key) && watch(detach_key) && xs_watch(store, "@releaseDomain", "");
    domain.check(watching ? descriptor() : -1, "watch it in XenStore");
}

int Notices::descriptor() const {
    return xs_fileno(domain_.host().store());
}

bool Notices::suspending() {
    unsigned writes = 0;
    while (char** notice = xs_check_watch(domain_.host().store())) {
        writes += std::string_view(notice[XS_WATCH_TOKEN]) == request_key ? 1 : 0;
        std::free(notice);
    }
    if (writes == 0) {
        return false;
    }
    const auto before = std::exchange(request_, domain_.host().read(domain_.id(), request_key));
    // The guest clears a request when it takes it, which may be before we have seen what it was. A
    // watch also fires once when it is set.
    return request_ == "suspend" || (request_ == "" && (before ? before->empty() : writes > 1));
}

} // namespace vesper
