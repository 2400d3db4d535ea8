#pragma once

#include "xen/domain.hpp"

namespace vesper {

// What the toolstack says of a guest, through XenStore.
class Notices {
public:
    explicit Notices(const Domain& domain);

    // Readable when the guest has been asked to suspend or shut down, we are asked to detach, or
    // some guest has stopped.
    int descriptor() const;
    // Clears that signal. Returns true if the guest may be about to be saved.
    bool suspending();

private:
    const Domain& domain_;
    std::optional<std::string> request_;
};

} // namespace vesper
