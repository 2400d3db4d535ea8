#include "engine/call_stack.hpp"

#include "base/text.hpp"
#include "memory/virtual_memory.hpp"

namespace vesper {
namespace {

constexpr unsigned wrapper_limit = 6;
constexpr uint64_t wrapper_frame_size = 128; // How far we look, if its code does not tell.
constexpr uint64_t coroutine_reach = 256 << 10;
constexpr uint64_t shown_reach = 2 * page_size;
constexpr size_t shown_limit = 8;

} // namespace

std::string CallStack::bytes_at(Va address, size_t count) const {
    return process_.roots().empty() || !user_range.contains(address)
               ? ""
               : process_.memory().bytes_at(process_.roots().front(), address, count);
}

bool CallStack::is_code(Va address) const {
    if (address.value < page_size || !user_range.contains(address)) {
        return false;
    }
    if (const auto span = process_.modules().marks().at(address)) {
        return span->kind == Memory::module_code;
    }
    const auto leaf =
        VirtualMemory(process_.guest().memory, process_.roots().front()).leaf(address);
    return leaf && (leaf->entry & VESPER_NO_EXECUTE) == 0;
}

Call CallStack::call_before(Va address) const {
    std::string code = bytes_at(address - longest_call, longest_call);
    if (code.size() < longest_call) { // The call may be in the first bytes of its page.
        code = bytes_at(page_of(address), address.value % page_size % longest_call);
    }
    return call_at_end(bytes_of(code), context_.wide);
}

void CallStack::each_code_pointer(Va start, uint64_t size,
                                  const std::function<bool(Slot)>& visit) const {
    constexpr size_t piece = 512;
    const Range range = user_span(start, size);
    for (Va next = range.begin; next < range.end;) {
        const std::string bytes = bytes_at(next, std::min<uint64_t>(piece, range.end - next));
        for (size_t at = 0; at + word() <= bytes.size(); at += word()) {
            Slot slot{next + at};
            bytes.copy(reinterpret_cast<char*>(&slot.value.value), word(), at);
            if (is_code(slot.value) && !visit(slot)) {
                return;
            }
        }
        next += bytes.empty() ? page_size - next.value % page_size : bytes.size();
    }
}

// A frame may hold return addresses from earlier calls, so we search it only as a last resort.
std::optional<CallStack::Slot> CallStack::return_slot(Va instruction, Va stack) const {
    const auto distance =
        distance_to_return([this](Va address) { return bytes_at(address, longest_instruction); },
                           instruction, context_.wide);
    std::optional<Slot> found;
    each_code_pointer(stack + distance.value_or(0), distance ? word() : wrapper_frame_size,
                      [&](Slot slot) {
                          found = slot;
                          return false;
                      });
    return found;
}

CallStack::Caller CallStack::caller() const {
    Caller caller{process_.modules().locate(context_.instruction), false, context_.stack};
    std::string inner;
    Va stack = context_.stack;
    for (unsigned i = 0;
         i < wrapper_limit && process_.guest().os.wraps_system_calls(caller.place.module, inner);
         i++) {
        const auto slot = return_slot(caller.place.address, stack);
        const Call call = slot ? call_before(slot->value) : Call::none;
        if (!slot || call == Call::none) {
            return {};
        }
        inner = std::move(caller.place.module);
        caller = {process_.modules().locate(slot->value), call == Call::indirect, slot->place};
        stack = slot->place + word();
    }
    return caller;
}

// The outermost return address of a coroutine need not follow a call, since nothing called it.
bool CallStack::has_frames() const {
    const auto region = process_.memory().region_at(context_.stack);
    const Caller from = caller();
    if (!region || !from.place.address || !region->range.contains(from.frames)) {
        return false;
    }
    size_t pointers = 0;
    bool called = false;
    each_code_pointer(from.frames, std::min(coroutine_reach, region->range.end - from.frames),
                      [&](Slot slot) {
                          called = called || call_before(slot.value) != Call::none;
                          return ++pointers < 2 || !called;
                      });
    return called && pointers >= 2;
}

std::vector<Location> CallStack::return_addresses() const {
    std::vector<Location> found;
    each_code_pointer(context_.stack, shown_reach, [&](Slot slot) {
        if (call_before(slot.value) != Call::none) {
            found.push_back(process_.modules().locate(slot.value));
        }
        return found.size() < shown_limit;
    });
    return found;
}

CallStack::Caller caller_in(const Process& process, const Event& event) {
    const GuestOs& os = process.guest().os;
    const auto context =
        os.current_space(event) == process.info().space ? os.user_context(event) : std::nullopt;
    return context ? CallStack(process, *context).caller() : CallStack::Caller{};
}

} // namespace vesper
