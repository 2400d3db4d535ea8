#include "engine/describe.hpp"
#include "engine/kernel_call.hpp"
#include "protections/hooks/code_integrity.hpp"

namespace vesper::hooks {
namespace {

class Monitor final : public GuestMonitor {
public:
    explicit Monitor(const GuestContext& guest) : guest_(guest) {}

    const Protection& protection() const override { return hooks::protection(); }

    std::unique_ptr<ProcessMonitor> attach(Process& process) override {
        return std::make_unique<CodeIntegrityMonitor>(process, exposed_processes_);
    }

    // The kernel writes for a process in ways that EPT does not see, or sees too late.
    Action on_call(KernelCall& call) override {
        std::optional<Operation> write = call.write_to_module();
        if (!write) {
            return Action::allow;
        }
        name_source(*write, guest_.os, call.event, call.arguments.target);
        return guest_.enforcer.decide(call.process->app(), call.info(), *write);
    }

    void settle() override { guest_.os.watch_pinning(exposed_processes_ > 0); }

private:
    const GuestContext& guest_;
    size_t exposed_processes_ = 0;
};

} // namespace

std::unique_ptr<GuestMonitor> make_monitor(const GuestContext& guest) {
    return std::make_unique<Monitor>(guest);
}

} // namespace vesper::hooks
