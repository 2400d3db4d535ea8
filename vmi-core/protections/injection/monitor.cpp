#include "engine/describe.hpp"
#include "engine/kernel_call.hpp"
#include "protections/injection/injection.hpp"

namespace vesper::injection {
namespace {

Operation operation_of(KernelCall& call) {
    const KernelCall::Arguments& arguments = call.arguments;
    if (arguments.kind != Operation::Kind::write_remote) {
        const bool registers = arguments.kind == Operation::Kind::set_registers;
        return {.kind = arguments.kind, .memory = registers ? Memory::registers : Memory::any};
    }
    Operation write = call.write_to_module().value_or(Operation{
        .memory = Memory::any,
        .target = {.address = arguments.range.begin},
        .size = arguments.range.size(),
    });
    write.kind = arguments.kind;
    // Without all of its marks, we cannot say that a write misses its code.
    write.spills = write.spills || call.process == nullptr || call.process->quota().degraded();
    return write;
}

class Monitor final : public GuestMonitor {
public:
    explicit Monitor(const GuestContext& guest) : guest_(guest) {}

    const Protection& protection() const override { return injection::protection(); }

    Action on_call(KernelCall& call) override {
        const SpaceId target = call.arguments.target;
        if (!protection().judges(call.arguments.kind) ||
            guest_.os.current_space(call.event) == target) {
            return Action::allow;
        }
        const App* app = call.app();
        if (app == nullptr) {
            return Action::allow;
        }
        Operation operation = operation_of(call);
        name_source(operation, guest_.os, call.event, target);
        return guest_.enforcer.decide(*app, call.info(), operation);
    }

private:
    const GuestContext& guest_;
};

} // namespace

std::unique_ptr<GuestMonitor> make_monitor(const GuestContext& guest) {
    return std::make_unique<Monitor>(guest);
}

} // namespace vesper::injection
