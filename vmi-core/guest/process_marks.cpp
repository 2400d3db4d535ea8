// Which of a process's addresses are marked.
//
// Unmapping is not hooked, since programs do it all the time and the agent finishes it alone. So a
// mark may outlive its module, and is checked against the kernel's records before it is acted on.
#include "guest/process.hpp"

namespace vesper {
namespace {

constexpr uint64_t cost_of_lookup = 16;
// A span that lands within another leaves three.
constexpr uint64_t spans_added = 2;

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
    account_->spend(cost_of_lookup);
    const auto found = guest_.system.regions(info_.space, {address, address + 1});
    return found.empty() ? std::nullopt : std::optional(found.front());
}

std::optional<std::vector<Region>> Process::regions_in(Range range) const {
    try {
        if (account_->may_work(cost_of_lookup)) {
            return guest_.system.regions(info_.space, range);
        }
    } catch (const PastLimit& limit) {
        account_->pass(limit);
    }
    return std::nullopt;
}

std::vector<Span> Process::counted(std::vector<Span> spans) const {
    account_->spend(2 * spans.size());
    return spans;
}

void Process::count_marks() {
    span_charge_.set(marks_.size());
    mark_charge_.set(space_.marked_tables());
}

// A program that loads and unloads libraries for long enough must not reach a limit by that alone.
void Process::drop_stale_marks(const Region& upcoming) {
    const uint64_t pages = upcoming.range.size() / page_size;
    const bool room = account_->has_room(Resource::spans, 2 * spans_added) &&
                      account_->has_room(Resource::marks, pages / VESPER_ENTRIES + 2) &&
                      account_->has_room(Resource::modules, 1) &&
                      account_->has_room(Resource::guards, Modules::guard_batch);
    if (!room && !degraded()) {
        for (const Span& span : counted(marks_.within(user_range))) {
            if (account_->has_slack()) {
                check_loaded(span.loaded);
            }
        }
    }
}

void Process::mapping_code(const Region& region) {
    // A library that is loaded again at its old address must start unsealed.
    for (const Span& span : counted(marks_.within(region.range))) {
        check_loaded(span.loaded);
    }
    mark_module(region, Loader::at_work);
}

void Process::mark_module(const Region& region, Loader loader) {
    if (region.backing != Region::Backing::file || !region.executable || !account_->may_work()) {
        return;
    }
    drop_stale_marks(region);
    const auto module = guest_.modules.find(region, *account_).module;
    if (!module || !module->charge) {
        return;
    }
    const Interval<uint64_t> mapped{region.offset, region.offset + region.range.size()};
    for (const Segment& segment : module->image.code) {
        const auto part =
            mapped & Interval<uint64_t>{segment.offset, segment.offset + segment.size};
        if (!account_->may_work() || part.empty()) {
            continue;
        }
        const Va begin = region.range.begin + (part.begin - region.offset);
        const Va base = begin - (segment.address + (part.begin - segment.offset));
        auto loaded = std::make_shared<LoadedModule>(LoadedModule{module, base});
        for (const Span& known : counted(marks_.of(*module))) {
            loaded = known.loaded->base == base ? known.loaded : loaded;
        }
        const Range range{begin, begin + part.size()};
        if (!has_room_for(range)) {
            return;
        }
        if (!loaded->own_paths) {
            loaded->own_paths = guest_.modules.paths_of(*module, region, *account_);
        }
        guest_.modules.guard(*module, region.file, {part.begin / page_size, part.end / page_size},
                             *account_);
        add_span({range, Memory::module_code, loaded, part.begin});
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
    for (const Region& region : regions_in(range).value_or(std::vector<Region>{})) {
        if (counted(marks_.within(region.range)).empty()) {
            mark_module(region, Loader::at_work);
        }
    }
    for (const Span& span : counted(marks_.within(range))) {
        if (check_loaded(span.loaded)) {
            span.loaded->reprotected = true;
            span.loaded->predates = false;
            exposed_ = exposed_ || writable;
        }
    }
    for (const Span& span : writable ? std::vector<Span>{} : counted(marks_.within(user_range))) {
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

bool Process::has_room_for(Range span) {
    account_->spend(span.size() / page_size / VESPER_ENTRIES);
    const bool room =
        span_charge_.grow(spans_added) && mark_charge_.grow(space_.unmarked_tables(span));
    count_marks();
    return room;
}

void Process::add_span(const Span& span) {
    if (!has_room_for(span.range)) {
        return;
    }
    // What is known of a page's content holds only for the module that it was learned for. And
    // mapping code over sealed import tables does not unseal them.
    for (const Span& old : counted(marks_.within(span.range))) {
        if (old.kind == Memory::import_table && span.kind != old.kind && check_loaded(old.loaded)) {
            return;
        }
        if (old.loaded != span.loaded) {
            unmark(old.range);
        }
    }
    marks_.add(span);
    publish(span);
    count_marks();
}

// Tells the mirror, and through it the agent, which guarded frame belongs at each page of a span.
void Process::publish(const Span& span) {
    const uint64_t flags =
        VESPER_MARKED | VESPER_PUBLISHED | (span.kind == Memory::module_code ? VESPER_CODE : 0);
    std::vector<uint64_t> marks(span.range.size() / page_size, VESPER_MARKED);
    account_->spend(cost_of_lookup + marks.size());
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
        account_->spend(cost_of_lookup + span.range.size() / page_size);
    }
    marks_.remove(range);
    count_marks();
    copies_.drop(range);
    contents_.erase(contents_.lower_bound(range.begin), contents_.lower_bound(range.end));
}

// A module is loaded while some of its code is executable, or its relocated import tables are
// there. Changing protection must not be a way to shed marks, so after that, code with pages of its
// own counts too.
bool Process::check_loaded(const std::shared_ptr<LoadedModule>& loaded) {
    if (!account_->may_work()) {
        return true;
    }
    std::vector<Span> spans = counted(marks_.of(*loaded->module));
    std::erase_if(spans, [&](const Span& span) { return span.loaded != loaded; });
    for (const Span& span : spans) {
        const auto regions = regions_in(span.range);
        if (!regions) {
            return true;
        }
        for (const Region& region : *regions) {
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
    return std::ranges::count_if(counted(marks_.of(module)),
                                 [&](const Span& span) { return check_loaded(span.loaded); }) > 0;
}

void Process::on_withdraw(const Module& module, Interval<uint64_t> pages) {
    for (const Span& span : counted(marks_.of(module))) {
        const uint64_t first = span.page_in_file(span.range.begin);
        const auto part = pages & Interval<uint64_t>{first, span.page_in_file(span.range.end)};
        if (span.kind == Memory::module_code && !part.empty() && account_->may_work()) {
            const Va begin = span.range.begin + (part.begin - first) * page_size;
            publish(span.cut_to({begin, begin + part.size() * page_size}));
        }
    }
}

} // namespace vesper
