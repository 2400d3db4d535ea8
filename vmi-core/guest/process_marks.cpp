// Which of a process's addresses are marked.
//
// Unmapping is not hooked, since programs do it all the time and the agent finishes it alone. So a
// mark may outlive its module, and is checked against the kernel's records before it is acted on.
#include "guest/process.hpp"

namespace vesper {
namespace {

std::optional<Span> imports_of(const std::shared_ptr<LoadedModule>& loaded) {
    const auto& imports = loaded->module->image.imports;
    if (!imports || imports->at(loaded->base).empty() ||
        imports->at(loaded->base).end > user_range.end) {
        return std::nullopt;
    }
    return Span{imports->at(loaded->base), Memory::import_table, loaded, imports->offset};
}

} // namespace

std::optional<Region> Process::region_at(Va address) const {
    const auto found = guest_.system.regions(info_.space, {address, address + 1});
    return found.empty() ? std::nullopt : std::optional(found.front());
}

void Process::mapping_code(const Region& region) {
    // A library that is loaded again at its old address must start unsealed.
    for (const Span& span : marks_.within(region.range)) {
        check_loaded(span.loaded);
    }
    mark_module(region, Loader::at_work);
}

void Process::mark_module(const Region& region, Loader loader) {
    const bool may_be_code = region.backing == Region::Backing::file && region.executable;
    const auto module = may_be_code ? guest_.modules.find(region).module : nullptr;
    if (!module) {
        return;
    }
    const Interval<uint64_t> mapped{region.offset, region.offset + region.range.size()};
    for (const Segment& segment : module->image.code) {
        const auto part =
            mapped & Interval<uint64_t>{segment.offset, segment.offset + segment.size};
        if (part.empty()) {
            continue;
        }
        const Va begin = region.range.begin + (part.begin - region.offset);
        const Va base = begin - (segment.address + (part.begin - segment.offset));
        auto loaded = std::make_shared<LoadedModule>(LoadedModule{module, base});
        for (const Span& known : marks_.of(*module)) {
            loaded = known.loaded->base == base ? known.loaded : loaded;
        }
        guest_.modules.guard(*module, region.file, {part.begin / page_size, part.end / page_size});
        add_span({{begin, begin + part.size()}, Memory::module_code, loaded, part.begin});
        loaded->reprotected = loaded->reprotected || region.writable;
        exposed_ = exposed_ || (region.writable && guards_hooks());
        if (loader == Loader::done) {
            seal_if_read_only(loaded);
        }
    }
}

// For a module that we meet after its loader has finished.
void Process::seal_if_read_only(const std::shared_ptr<LoadedModule>& loaded) {
    const auto imports = imports_of(loaded);
    if (loaded->sealed || !imports || !guards_hooks()) {
        return;
    }
    const auto region = region_at(imports->range.begin);
    if (region && imports->is_mapped_by(*region) && region->written && !region->writable) {
        loaded->sealed = true;
        add_span(*imports);
    }
}

void Process::reprotecting(Range range, bool writable) {
    if (!guards_hooks()) {
        return;
    }
    // Where mapping a module is not told of, this is the first that we hear of it.
    for (const Region& region : guest_.system.regions(info_.space, range)) {
        if (marks_.within(region.range).empty()) {
            mark_module(region, Loader::at_work);
        }
    }
    for (const Span& span : marks_.within(range)) {
        if (check_loaded(span.loaded)) {
            span.loaded->reprotected = true;
            exposed_ = exposed_ || writable;
        }
    }
    for (const Span& span : writable ? std::vector<Span>{} : marks_.within(user_range)) {
        const auto imports = span.loaded->sealed ? std::nullopt : imports_of(span.loaded);
        if (imports && (imports->range & range) == imports->range && check_loaded(span.loaded)) {
            if (const auto region = region_at(imports->range.begin);
                region && imports->is_mapped_by(*region)) {
                span.loaded->sealed = true;
                add_span(*imports);
            }
        }
    }
}

void Process::add_span(const Span& span) {
    // What is known of a page's content holds only for the module that it was learned for. And
    // mapping code over sealed import tables does not unseal them.
    for (const Span& old : marks_.within(span.range)) {
        if (old.kind == Memory::import_table && span.kind != old.kind && check_loaded(old.loaded)) {
            return;
        }
        if (old.loaded != span.loaded) {
            unmark(old.range);
        }
    }
    marks_.add(span);
    publish(span);
}

// Tells the mirror, and through it the agent, which guarded frame belongs at each page of a span.
void Process::publish(const Span& span) {
    const uint64_t flags =
        VESPER_MARKED | VESPER_PUBLISHED | (span.kind == Memory::module_code ? VESPER_CODE : 0);
    std::vector<uint64_t> marks(span.range.size() / page_size, VESPER_MARKED);
    if (span.kind == Memory::module_code) {
        const auto& guards = span.loaded->module->guards;
        const uint64_t first = span.offset / page_size;
        for (auto guard = guards.lower_bound(first);
             guard != guards.end() && guard->first - first < marks.size(); ++guard) {
            marks[guard->first - first] = address_of(guard->second.frame()).value | flags;
        }
    }
    for (auto own = contents_.lower_bound(span.range.begin);
         own != contents_.end() && own->first < span.range.end; ++own) {
        if (const auto frame = copies_.frame_at(own->first)) {
            marks[(own->first - span.range.begin) / page_size] = address_of(*frame).value | flags;
        }
    }
    if (space_.mark(span.range.begin, marks)) {
        denied_.drop(span.range);
        space_.revisit(span.range);
    }
}

void Process::unmark(Range range) {
    for (const Span& span : marks_.within(range)) {
        space_.mark(span.range.begin, std::vector<uint64_t>(span.range.size() / page_size));
        space_.revisit(span.range);
    }
    marks_.remove(range);
    copies_.drop(range);
    contents_.erase(contents_.lower_bound(range.begin), contents_.lower_bound(range.end));
}

// A module is loaded while some of its code is executable, or its relocated import tables are
// there. Changing protection must not be a way to shed marks, so after that, code with pages of its
// own counts too.
bool Process::check_loaded(const std::shared_ptr<LoadedModule>& loaded) {
    std::vector<Span> spans = marks_.of(*loaded->module);
    std::erase_if(spans, [&](const Span& span) { return span.loaded != loaded; });
    for (const Span& span : spans) {
        for (const Region& region : guest_.system.regions(info_.space, span.range)) {
            const bool own_pages_count = loaded->reprotected || span.kind == Memory::import_table;
            if (span.is_mapped_by(region) &&
                (region.executable || (own_pages_count && region.written))) {
                return true;
            }
        }
    }
    for (const Span& span : spans) {
        unmark(span.range);
    }
    return false;
}

// The span at a page, once it has been checked against the region that is there now.
std::optional<Span> Process::live_span(Va page, const std::optional<Region>& region) {
    auto span = marks_.at(page);
    const bool in_place = span && region && span->is_mapped_by(*region);
    if (!span || (in_place && region->executable)) {
        return span;
    }
    if (!check_loaded(span->loaded)) {
        return std::nullopt;
    }
    // Data that is mapped over code does no harm until it becomes executable. The mark waits for
    // that.
    const bool dormant =
        !in_place && span->kind == Memory::module_code && !(region && region->executable);
    return dormant ? std::nullopt : span;
}

bool Process::has_loaded(const Module& module) {
    return std::ranges::count_if(marks_.of(module),
                                 [&](const Span& span) { return check_loaded(span.loaded); }) > 0;
}

void Process::on_withdraw(const Module& module, uint64_t page) {
    for (const Span& span : marks_.of(module)) {
        const Va address = span.range.begin + (page * page_size - span.offset);
        if (span.kind == Memory::module_code && span.range.contains(address)) {
            publish(span.cut_to(page_range(address)));
        }
    }
}

} // namespace vesper
