#include "protections/hooks/changes.hpp"

#include "base/text.hpp"
#include "engine/describe.hpp"
#include "memory/decoder.hpp"
#include "memory/virtual_memory.hpp"

namespace vesper::hooks {
namespace {

constexpr size_t run_limit = 128;
// A copying routine calls nothing, and saves three registers at most.
constexpr unsigned caller_depth = 4;

} // namespace

void name_store(Operation& operation, const Process& process, const Event& event) {
    const ProcessMemory& memory = process.memory();
    const GuestOs& os = process.guest().os;
    name_source(operation, os, event, memory.space());
    const Gfn root = frame_in(event.cr3);
    const Registers& cpu = event.registers;
    const bool own = event.user_mode && operation.source.value().space == memory.space();
    Location& instruction = operation.instruction;
    instruction = own ? process.modules().locate(cpu.rip) : Location{.address = cpu.rip};
    instruction.code = memory.code_at(root, cpu.rip);
    instruction.wide = event.wide;
    operation.size = bytes_written(bytes_of(instruction.code), event.wide, cpu);
    if (!os.is_c_library(instruction.module)) {
        return;
    }
    const size_t word = event.wide ? 8 : 4;
    const std::string stack = memory.bytes_at(root, Va{cpu.gpr[rsp]}, caller_depth * word);
    for (size_t at = 0; at + word <= stack.size(); at += word) {
        Va back;
        stack.copy(reinterpret_cast<char*>(&back.value), word, at);
        if (Location caller = process.modules().locate(back);
            !caller.module.empty() &&
            call_at_end(bytes_of(memory.bytes_at(root, back - longest_call, longest_call)),
                        event.wide) != Call::none) {
            operation.caller = caller.module != instruction.module ? std::move(caller) : Location{};
            return;
        }
    }
}

Action judge_changes(const Process& process, const Operation& whole, const Span& span,
                     const Page& actual, const Page& expected) {
    const auto next = [&](size_t from, bool changed) {
        while (from < page_size && (actual[from] != expected[from]) != changed) {
            from++;
        }
        return from;
    };
    size_t runs = 0;
    Action harshest = Action::allow;
    for (size_t start = next(0, true) % page_size; start < page_size && harshest < Action::block;) {
        const size_t end = ++runs < run_limit ? next(start, false) : page_size;
        Operation operation = operation_on(process, span, whole.target.address + start,
                                           Operation::Kind::replace_page);
        if (span.kind == Memory::module_code) {
            operation.target.code.assign(
                actual.begin() + start,
                actual.begin() + std::min(start + ProcessMemory::code_shown, page_size));
        }
        operation.size = whole.spills ? 0 : end - start;
        operation.candidate_modules = whole.candidate_modules;
        operation.can_be_dropped = whole.can_be_dropped;
        harshest = std::max(harshest, process.enforce(operation));
        start = next(end, true);
    }
    return harshest;
}

} // namespace vesper::hooks
