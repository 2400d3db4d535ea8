// What a process can tell of an act: enough for an exception to be narrow, and an alert explained.
#include "base/text.hpp"
#include "guest/process.hpp"
#include "image/symbols.hpp"
#include "memory/decoder.hpp"
#include "memory/virtual_memory.hpp"

namespace vesper {
namespace {

constexpr uint64_t cost_of_alert = 1024;
constexpr size_t suspect_limit = 512;
// A copying routine calls nothing, and saves three registers at most.
constexpr unsigned caller_depth = 4;

// The libraries whose memcpy and memset other modules write through.
bool is_helper(std::string_view path) {
    const std::string name = upper_case(path.substr(path.find_last_of("/\\") + 1));
    return std::ranges::any_of(
        std::array{"LIBC.SO.", "NTDLL.DLL", "UCRTBASE.DLL", "MSVCR", "VCRUNTIME"},
        [&](const char* start) { return name.starts_with(start); });
}

std::span<const uint8_t> bytes_of(const std::string& code) {
    return {reinterpret_cast<const uint8_t*>(code.data()), code.size()};
}

} // namespace

std::string Process::bytes_at(Gfn root, Va address, size_t count) const {
    std::string bytes(count, '\0');
    bytes.resize(VirtualMemory(guest_.memory, root)
                     .read_some(address, {reinterpret_cast<uint8_t*>(bytes.data()), count}));
    return bytes;
}

std::string Process::code_at(Gfn root, Va address) const {
    return bytes_at(root, address, code_shown);
}

// A mark may have outlived its module, and other code must not pass for that module's.
Place Process::place_of(Va address) const {
    Place place{.address = address};
    const auto span = marks_.at(address);
    const auto region = span ? region_at(address) : std::nullopt;
    if (region && span->kind == Memory::module_code && span->is_mapped_by(*region)) {
        span->loaded->locate(place);
    }
    return place;
}

Act Process::act_on(const Span& span, Va address, Act::Kind kind) const {
    const Module& module = *span.loaded->module;
    Act act{.kind = kind, .memory = span.kind};
    Place& target = act.target;
    target = {.address = address, .wide = module.image.wide};
    span.loaded->locate(target);
    account_->spend(cost_of_alert);
    if (!account_->has_slack()) {
        return act; // A module may have any number of exports.
    }
    if (span.kind == Memory::module_code && !roots_.empty()) {
        target.code = code_at(roots_.front(), address);
    }
    try {
        const ImageFile file = resident_file(guest_.system, guest_.memory, module.file);
        Symbol symbol = span.kind == Memory::module_code ? export_at(file, target.offset)
                                                         : import_at(file, target.offset);
        target.symbols = std::move(symbol.names);
        target.symbol_offset = target.symbols.empty() ? 0 : target.offset - symbol.address;
    } catch (const NotResident& part) {
        act.unread = part.offset;
    }
    return act;
}

void Process::name_source(Act& act, const Event& event) const {
    act.source = guest_.system.current(event);
    act.by_parent = is_parent(guest_.system, *act.source, info_.space);
}

void Process::name_store(Act& act, const Event& event) const {
    name_source(act, event);
    const Gfn root = frame_in(event.cr3);
    const Registers& cpu = event.registers;
    const bool own = event.user_mode && act.source->space == info_.space;
    act.instruction = own ? place_of(cpu.rip) : Place{.address = cpu.rip};
    act.instruction.code = code_at(root, cpu.rip);
    act.instruction.wide = event.wide;
    act.size = bytes_written(bytes_of(act.instruction.code), event.wide, cpu);
    if (!is_helper(act.instruction.module)) {
        return;
    }
    const size_t word = event.wide ? 8 : 4;
    const std::string stack = bytes_at(root, Va{cpu.gpr[rsp]}, caller_depth * word);
    for (size_t at = 0; at + word <= stack.size(); at += word) {
        Va back;
        stack.copy(reinterpret_cast<char*>(&back.value), word, at);
        if (Place caller = place_of(back);
            !caller.module.empty() &&
            ends_in_call(bytes_of(bytes_at(root, back - longest_call, longest_call)), event.wide)) {
            act.caller = caller.module != act.instruction.module ? std::move(caller) : Place{};
            return;
        }
    }
}

std::vector<std::string> Process::loaded_modules() const {
    std::set<std::string> paths;
    for (const Span& span : counted(marks_.within(user_range))) {
        for (const std::string& path : span.loaded->paths()) {
            if (paths.size() < suspect_limit) {
                paths.insert(path);
            }
        }
    }
    return {paths.begin(), paths.end()};
}

} // namespace vesper
