#include "guest/process.hpp"

#include "memory/virtual_memory.hpp"
#include "protect/judge.hpp"
#include "trap/faults.hpp"

namespace vesper {
namespace {

// How often in a row a fetch may be sent back for want of facts. Memory pressure can evict a header
// again before we read it, and each thread that runs the code counts.
constexpr unsigned retry_limit = 256;

} // namespace

Process::Process(const Services& services, ProcessInfo info, const App& app,
                 std::shared_ptr<Account> account, Charge place)
    : guest_(services), info_(std::move(info)), app_(&app), account_(std::move(account)),
      place_(std::move(place)), space_(services.mirror, *this, account_) {}

void Process::start(Loader loader) {
    const auto regions = regions_in(user_range);
    // One that is already running may be past a hook, on its way to mapping something.
    if (regions && loader == Loader::at_work && guest_.system.announces_code(info_.space)) {
        Coverage coverage;
        coverage.narrow();
        for (const Region& region : *regions) {
            coverage.add(!region.executable ? Range{} : region.grows ? user_range : region.range);
        }
        space_.narrow(std::move(coverage));
    }
    for (const Region& region : regions.value_or(std::vector<Region>{})) {
        mark_module(region, loader);
        if (loader == Loader::done && region.written && region.executable) {
            for (const Span& span : counted(marks_.within(region.range))) {
                span.loaded->predates = true;
            }
        }
    }
    watch_roots();
}

void Process::start_as_fork_of(const Process& parent) {
    if (parent.degraded()) {
        account_->degrade(
            "fork",
            "was forked from a process that is past a limit, so it may lack the same protection");
    }
    space_.narrow(parent.space_.coverage());
    // Without its parent's marks, it gets its own as its code is mapped.
    if (span_charge_.grow(parent.marks_.size()) &&
        mark_charge_.grow(parent.space_.marked_tables())) {
        marks_ = parent.marks_.clone();
        for (const auto& [page, content] : parent.contents_) {
            if (Content* own = content_at(page)) {
                *own = {std::move(own->charge), content.bytes, content.unsaved, content.refused};
            }
        }
    }
    exposed_ = parent.exposed_;
    for (const Span& span : marks_.within(user_range)) {
        // Another thread may have finished loading a library since the memory was copied.
        if (span.kind == Memory::import_table && !span.loaded->reprotected &&
            region_at(span.range.begin).value_or(Region{}).writable) {
            span.loaded->sealed = false;
            unmark(span.range);
        } else {
            publish(span);
        }
    }
    count_marks();
    watch_roots();
}

void Process::watch_roots() {
    std::vector<Gfn> roots = guest_.system.roots(info_.space);
    if (roots != roots_) {
        space_.unwatch();
        denied_.drop(user_range);
        roots_ = std::move(roots);
        for (const Gfn root : roots_) {
            space_.watch(root);
        }
    }
}

bool Process::follow(const App& app) {
    if ((app.action(Protection::hooks) != Action::allow) != guards_hooks()) {
        return false;
    }
    app_ = &app;
    if (dirty_log_ && !app.track) {
        keep_dirty_log(nullptr);
    }
    return true;
}

void Process::keep_dirty_log(std::unique_ptr<DirtyLog> log) {
    space_.set_witness(log.get());
    dirty_log_ = std::move(log);
}

void Process::forget_verdicts() {
    forget_exceptions(user_range);
    if (std::exchange(let_run_, false)) {
        space_.revisit(user_range);
    }
}

void Process::forget_exceptions(Range range) {
    excepted_.erase(excepted_.lower_bound(range.begin), excepted_.lower_bound(range.end));
    excepted_charge_.set(excepted_.size());
}

bool Process::is_excepted(Va page, Gfn frame) const {
    const auto found = excepted_.find(page);
    return found != excepted_.end() && found->second == frame;
}

bool Process::is_loading(const Event& event, const Span& span, Va address) const {
    const auto writer = event.user_mode ? marks_.at(event.registers.rip) : std::nullopt;
    return guest_.system.is_loading(event, info_.space, span.loaded->module->file,
                                    span.loaded->base, address,
                                    writer ? writer->loaded->path() : "");
}

std::optional<Act> Process::write_to_marks(const Event& event, Range range) {
    const auto write_to = [&](const Span& span, Va address) {
        Act act = act_on(span, address, Act::Kind::write);
        act.size = range.size();
        act.spills = address != range.begin || marks_.at(address).value().range.end < range.end;
        return act;
    };
    for (const Span& span : counted(marks_.within(range))) {
        const auto regions = regions_in(span.range);
        if (!regions) { // Or else splitting a module into enough pieces would open it.
            return write_to(span, span.range.begin);
        }
        for (const Region& region : *regions) {
            const Va address = std::max(region.range.begin, span.range.begin);
            if (const auto live = live_span(address, region);
                live && !(account_->may_work() && is_loading(event, *live, address))) {
                return write_to(*live, address);
            }
        }
    }
    return std::nullopt;
}

bool Process::on_execute(Event& event) {
    const Va address = event.linear.value_or(event.registers.rip);
    const Va page = page_of(address);
    if (denied_.holds().frame_at(page) != event.frame()) {
        return false;
    }
    // We read the kernel's records without its locks, so they may have been in flux when the page
    // was mapped, and may be now.
    const auto region = region_at(page);
    const bool may_be_code = region && region->backing == Region::Backing::file;
    // Not as soon as the page is mapped: the write that took its guard may have yet to be made.
    if (const auto span = marks_.at(page); span && may_be_code && span->is_mapped_by(*region)) {
        guest_.modules.guard_if_unchanged(*span->loaded->module, span->page_in_file(page),
                                          *account_);
    }
    if (may_be_code && admit(page, event.frame(), true)) {
        denied_.drop(page_range(page));
        retries_ = 0;
        return true;
    }
    if (++retries_ < retry_limit &&
        (!region || (may_be_code && !marks_.at(page) && fetch_header(event, *region)))) {
        return true;
    }
    if (std::exchange(retries_, 0) >= retry_limit) {
        count_limit("fetch_retries");
    }

    const auto span = marks_.at(page);
    Act act = span ? act_on(*span, address, Act::Kind::execute) : Act{};
    act.target.address = address;
    act.target.code = code_at(frame_in(event.cr3), address);
    act.target.wide = event.wide;
    act.memory = kind_of(event, address, region);
    const auto content = contents_.find(page);
    if (guest_.enforcer.enforce(*app_, info_, act) < Action::block &&
        (content == contents_.end() || !content->second.refused)) {
        let_run_ = true;
        denied_.drop(page_range(page));
        if (judge(*app_, act).exemption != nullptr &&
            (excepted_.contains(page) || excepted_charge_.grow(1))) {
            excepted_[page] = event.frame();
        }
        if (can_tell_agent_of(page)) {
            denied_.tell_agent(page);
            count_marks();
        }
    } else {
        event.reply.exception = guest_.system.refusal_at(address);
    }
    return true;
}

// Has the guest read a module's header back in, through the process's own mapping of it.
bool Process::fetch_header(Event& event, const Region& region) {
    const auto missing = guest_.modules.find(region, *account_).missing;
    return missing && page_in(event, region.file, *missing);
}

// The same for a module's names, where an exception may turn on them.
bool Process::fetch_names(Event& event, const Act& act, const Span& span) {
    const auto needs_names = [](const auto& exemption) {
        return !exemption->target.exports.empty() || !exemption->target.imports.empty();
    };
    if (act.unread && event.user_mode && act.source.value().space == info_.space &&
        std::ranges::any_of(app_->exemptions, needs_names) && ++retries_ < retry_limit &&
        page_in(event, span.loaded->module->file, *act.unread)) {
        return true;
    }
    retries_ = 0;
    return false;
}

bool Process::page_in(Event& event, const File& file, uint64_t offset) {
    for (const Region& other : regions_in(user_range).value_or(std::vector<Region>{})) {
        if (other.backing == Region::Backing::file && other.file.same_as(file) &&
            other.accessible && offset >= other.offset &&
            offset - other.offset < other.range.size()) {
            event.reply.exception = missing_page(other.range.begin + (offset - other.offset));
            return true;
        }
    }
    return false;
}

Memory Process::kind_of(const Event& event, Va address, const std::optional<Region>& region) const {
    if (!region) {
        return Memory::shared_memory; // It is being unmapped. Assume the worst.
    }
    if (region->for_tracing) {
        return Memory::module_code; // Whether a probe may be placed at all is for `hooks` to say.
    }
    const bool own_frame = region->backing == Region::Backing::anonymous ||
                           guest_.system.ownership(event.frame()) != System::Ownership::not_private;
    if (const auto span = marks_.at(address); span && span->kind == Memory::module_code) {
        return Memory::rewritten_code;
    }
    if (!own_frame && region->file.laid_out && region->offset_of(address) >= region->file.size) {
        return Memory::module_code; // The OS has added a page of its own to the image, for CFG.
    }
    if (!own_frame) {
        return region->backing == Region::Backing::file ? Memory::file : Memory::shared_memory;
    }
    bool stack = false;
    try {
        stack = guest_.system.is_stack(event, info_.space, address);
    } catch (const PastLimit& limit) {
        account_->pass(limit);
        stack = region->grows || region->range.contains(Va{event.registers.gpr[rsp]} - 1);
    }
    return stack ? Memory::stack : Memory::private_memory;
}

Action Process::on_write(Event& event) {
    const Gfn frame = event.frame();
    while (const auto page = copies_.page_with(frame)) {
        // Withdraw the frame before looking, or the agent could map it just after we looked.
        copies_.drop(page_range(*page));
        publish(marks_.at(*page).value().cut_to(page_range(*page)));
        const auto mapped = roots_.empty()
                                ? std::nullopt
                                : VirtualMemory(guest_.memory, roots_.front()).find(*page);
        const auto span = mapped && frame_of(*mapped) == frame ? live_span(*page, region_at(*page))
                                                               : std::nullopt;
        if (!span) {
            continue; // The guest has freed it, and is using it for something else.
        }
        copies_.put(*page, guest_.rights.deny(frame, Access::w));
        publish(span->cut_to(page_range(*page)));

        const Va address = *page + event.physical.value % page_size;
        if (is_loading(event, *span, address)) {
            return Action::audit;
        }
        Act act = act_on(*span, address, Act::Kind::write);
        name_store(act, event);
        if (fetch_names(event, act, *span)) {
            return Action::allow;
        }
        // An exception lets this one write through. The guard stays.
        return std::max(guest_.enforcer.enforce(*app_, info_, act), Action::audit);
    }
    return Action::allow;
}

void Process::after_write(Gfn frame) {
    if (const auto page = copies_.page_with(frame)) {
        save(contents_.at(*page), page_at(guest_.memory, frame));
    }
}

void Process::on_file_write(const Module& module, uint64_t page, const Event& event) {
    const uint64_t offset = page * page_size + event.physical.value % page_size;
    for (const Span& span : counted(marks_.of(module))) {
        const Va address = span.range.begin + (offset - span.offset);
        if (span.kind == Memory::module_code && span.range.contains(address) &&
            account_->may_work()) {
            Act act = act_on(span, address, Act::Kind::write_file);
            name_source(act, event);
            span.loaded->reported = true;
            guest_.enforcer.enforce(*app_, info_, act);
        }
    }
}

} // namespace vesper
