#include "engine/describe.hpp"

#include "engine/call_stack.hpp"
#include "image/symbols.hpp"

namespace vesper {
namespace {

constexpr uint64_t cost_of_alert = 1024;
constexpr size_t candidate_limit = 512;

} // namespace

Operation operation_on(const Process& process, const Span& span, Va address, Operation::Kind kind) {
    const Module& module = *span.loaded->module;
    Operation operation{.kind = kind, .memory = span.kind};
    Location& target = operation.target;
    target = {.address = address, .wide = module.image.wide};
    span.loaded->locate(target);
    process.quota().spend(cost_of_alert);
    if (!process.quota().has_slack()) {
        return operation; // A module may have any number of exports.
    }
    if (span.kind == Memory::module_code && !process.roots().empty()) {
        target.code = process.memory().code_at(process.roots().front(), address);
    }
    try {
        const ImageFile file =
            resident_file(process.guest().os, process.guest().memory, module.file);
        Symbol symbol = span.kind == Memory::module_code ? export_at(file, target.offset)
                                                         : import_at(file, target.offset);
        target.symbols = std::move(symbol.names);
        target.symbol_offset = target.symbols.empty() ? 0 : target.offset - symbol.address;
    } catch (const NotResident& part) {
        operation.unread = part.offset;
    }
    return operation;
}

void name_source(Operation& operation, const GuestOs& os, const Event& event, SpaceId target) {
    operation.source = os.current(event);
    operation.by_parent = is_parent(os, *operation.source, target);
}

std::vector<std::string> loaded_modules(const Process& process) {
    std::set<std::string> paths;
    for (const Span& span : process.modules().spans_within(user_range)) {
        for (const std::string& path : span.loaded->paths()) {
            if (paths.size() < candidate_limit) {
                paths.insert(path);
            }
        }
    }
    return {paths.begin(), paths.end()};
}

void name_caller(Operation& operation, const Process& process, const Event& event) {
    operation.source = process.info();
    operation.instruction = caller_in(process, event).place;
}

void name_file(Operation& operation, std::vector<std::string> paths) {
    if (!paths.empty()) {
        operation.target.module = std::move(paths.front());
        operation.target.other_paths.assign(paths.begin() + 1, paths.end());
    }
}

bool is_loading(const Process& process, const Event& event, const Span& span, Va address) {
    const auto writer =
        event.user_mode ? process.modules().marks().at(event.registers.rip) : std::nullopt;
    return process.guest().os.is_loading(event, process.info().space, span.loaded->module->file,
                                         span.loaded->base, address,
                                         writer ? writer->loaded->path() : "");
}

std::optional<Operation> write_to_marks(Process& process, const Event& event, Range range) {
    ProcessModules& modules = process.modules();
    const auto write_to = [&](const Span& span, Va address) {
        Operation operation = operation_on(process, span, address, Operation::Kind::write);
        operation.size = range.size();
        operation.spills =
            address != range.begin || modules.marks().at(address).value().range.end < range.end;
        return operation;
    };
    for (const Span& span : modules.spans_within(range)) {
        const auto regions = process.memory().regions_in(span.range);
        if (!regions) { // Or else splitting a module into enough pieces would open it.
            return write_to(span, span.range.begin);
        }
        for (const Region& region : *regions) {
            const Va address = std::max(region.range.begin, span.range.begin);
            if (const auto live = modules.live_span(address, region);
                live &&
                !(process.quota().may_work() && is_loading(process, event, *live, address))) {
                return write_to(*live, address);
            }
        }
    }
    return std::nullopt;
}

} // namespace vesper
