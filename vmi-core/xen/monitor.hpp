#pragma once

#include <functional>
#include <memory>

#include "xen/domain.hpp"

namespace vesper {

// The guest's vm_event ring. Each event holds its vCPU until it is answered.
class Monitor {
public:
    using Handler = std::function<void(Event&)>;

    explicit Monitor(const Domain& domain);
    // Xen does not release vCPUs that still wait, so pause the guest and serve() first.
    ~Monitor();

    // Readable when there may be events.
    int descriptor() const;
    // Clears that signal. It blocks unless the descriptor is readable.
    void acknowledge();
    // Answers the events that are waiting. An event is answered even if its handler throws.
    void serve(const Handler& handle);

private:
    struct Ring;
    std::unique_ptr<Ring> ring_;
};

} // namespace vesper
