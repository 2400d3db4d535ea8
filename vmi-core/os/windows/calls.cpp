#include "os/windows/calls.hpp"

namespace vesper::nt {
namespace {

constexpr std::array<Gpr, 4> argument_registers = {rcx, rdx, r8, r9};
// A return address and four home slots, rounded to keep the stack's alignment.
constexpr uint64_t frame_size = 0x30;

} // namespace

uint64_t Calls::argument(const Event& event, unsigned number) const {
    const auto& gpr = event.registers.gpr;
    return number < argument_registers.size()
               ? gpr.at(argument_registers.at(number))
               : kernel_.read<uint64_t>(Va{gpr[rsp]} + (number + 1) * sizeof(Va));
}

void Calls::return_from(Event& event, uint64_t result) const {
    Registers& cpu = event.registers;
    cpu.rip = kernel_.pointer(Va{cpu.gpr[rsp]});
    cpu.gpr[rsp] += sizeof(Va);
    cpu.gpr[rax] = result;
}

void Calls::call_then_return(Event& event, Va other, uint64_t first, uint64_t second,
                             uint64_t result) {
    Registers& cpu = event.registers;
    const uint64_t entry_stack = cpu.gpr[rsp];
    kernel_.memory.word(Va{entry_stack - frame_size}) = landing_.value;
    cpu.gpr[rsp] -= frame_size;
    cpu.gpr[rcx] = first;
    cpu.gpr[rdx] = second;
    cpu.rip = other;
    returns_[cpu.gpr[rsp] + sizeof(Va)] = [this, entry_stack, result](Event& back) {
        back.registers.gpr[rsp] = entry_stack;
        return_from(back, result);
    };
}

void Calls::on_return(Event& event, std::function<void()> after) {
    const uint64_t stack = event.registers.gpr[rsp];
    uint64_t& slot = kernel_.memory.word(Va{stack});
    if (slot != landing_.value) { // A hook is hit again if its step is interrupted.
        returns_[stack + sizeof(Va)] = [caller = Va{slot}, after = std::move(after)](Event& back) {
            back.registers.rip = caller;
            after();
        };
        slot = landing_.value;
    }
}

// A real call of the landing's function has its stack aligned the other way, so is never taken for
// one.
bool Calls::land(Event& event) {
    const auto waiting = returns_.extract(event.registers.gpr[rsp]);
    if (waiting) {
        waiting.mapped()(event);
    }
    return !waiting.empty();
}

} // namespace vesper::nt
