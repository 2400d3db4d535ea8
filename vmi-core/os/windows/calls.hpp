#pragma once

#include <functional>
#include <map>

#include "os/windows/kernel.hpp"

namespace vesper::nt {

// Steers a vCPU that stands at the first instruction of a kernel function.
class Calls {
public:
    // `landing` is a hooked address whose handler begins with land().
    Calls(const Kernel& kernel, Va landing) : kernel_(kernel), landing_(landing) {}

    uint64_t argument(const Event& event, unsigned number) const;

    // The function does not run.
    void return_from(Event& event, uint64_t result) const;
    // Nor does it here, but another is called first.
    void call_then_return(Event& event, Va other, uint64_t first, uint64_t second, uint64_t result);
    // It runs, and then so does `after`.
    void on_return(Event& event, std::function<void()> after);

    // Returns true if the event is such a return.
    bool land(Event& event);
    // The guest needs us until this is true.
    bool idle() const { return returns_.empty(); }

private:
    const Kernel& kernel_;
    Va landing_;
    std::map<uint64_t, std::function<void(Event&)>>
        returns_; // By the stack pointer that each will have.
};

} // namespace vesper::nt
