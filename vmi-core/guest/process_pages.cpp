// What a process does with each frame that appears at an executable or marked address.
#include <utility>

#include "base/error.hpp"
#include "guest/process.hpp"
#include "memory/virtual_memory.hpp"

namespace vesper {
namespace {

// When one page of code is missing, the guest has usually just read in its neighbours too.
constexpr uint64_t guard_window = Modules::guard_batch * page_size;
constexpr size_t run_limit = 128;
constexpr uint64_t cost_of_page = 40; // Mostly Xen's, in changing its rights.

} // namespace

void Process::mapped(const Mirror::Leaf& leaf) {
    const auto admitted = [&](Va page, Gfn frame) {
        try {
            return admit(page, frame, leaf.executable);
        } catch (const GuestFault& fault) {
            guest_.enforcer.gap(Cause::guest_fault, fault.what());
            return false;
        }
    };
    if (!leaf.executable && (!account_->may_work() || counted(marks_.within(leaf.range)).empty())) {
        return;
    }
    for (Va page = leaf.range.begin; page < leaf.range.end && account_->may_work(cost_of_page);
         page += page_size) {
        const Gfn frame = leaf.first_frame + (page - leaf.range.begin) / page_size;
        // One look at the region is enough for the whole of a large page.
        const bool code = (page == leaf.range.begin || marks_.at(page)) && admitted(page, frame);
        // A hold on a frame of our own would give the guest its other rights.
        if (leaf.executable && !code && guest_.memory.is_ram(frame)) {
            denied_.put(page, guest_.rights.deny(frame, Access::x));
        } else {
            denied_.drop(page_range(page));
        }
    }
}

bool Process::can_tell_agent_of(Va page) const {
    return app_->jit && !marks_.at(page) && denied_.has_room_at(page) &&
           account_->has_room(Resource::marks, 1);
}

void Process::making_executable(Range range) {
    constexpr uint64_t size_limit = 2 * page_size * VESPER_ENTRIES;
    const auto region = app_->jit && range.size() <= size_limit && !roots_.empty()
                            ? region_at(range.begin)
                            : std::nullopt;
    if (!region || region->backing != Region::Backing::anonymous) {
        return;
    }
    const VirtualMemory memory(guest_.memory, roots_.front());
    std::vector<Va> pages;
    for (Va page = range.begin; page < range.end && account_->has_room(Resource::denied, 1);
         page += page_size) {
        const auto leaf = memory.leaf(page);
        const Gfn frame = leaf ? frame_in(leaf->entry) : Gfn{};
        if (leaf && leaf->level == 1 && (leaf->entry & VESPER_NO_EXECUTE) != 0 &&
            guest_.memory.is_ram(frame) && denied_.holds().frame_at(page) != frame &&
            can_tell_agent_of(page)) {
            // The agent may have mapped the frame that was denied here before, just after we
            // looked.
            denied_.unmark(page_range(page));
            if (const auto now = memory.leaf(page); !now || (now->entry & VESPER_NO_EXECUTE) != 0) {
                denied_.put(page, guest_.rights.deny(frame, Access::x));
                pages.push_back(page);
            }
        }
    }
    account_->spend(pages.size() * cost_of_page);
    guest_.rights.tighten();
    for (const Va page : pages) {
        denied_.tell_agent(page);
    }
    count_marks();
}

bool Process::release_if_idle(Gfn frame) {
    const auto page = denied_.told_page_with(frame);
    if (!page) {
        return false;
    }
    denied_.unmark(page_range(*page)); // Before looking, or the agent could map it just after.
    const auto leaf = VirtualMemory(guest_.memory, roots_.front()).leaf(*page);
    if (leaf && (leaf->entry & VESPER_NO_EXECUTE) == 0) {
        return false;
    }
    denied_.drop(page_range(*page));
    return true;
}

// Returns whether the frame is module code at this page.
bool Process::admit(Va page, Gfn frame, bool executable) {
    const auto region = region_at(page);
    auto span = live_span(page, region);
    if (region && executable && !(span && span->is_mapped_by(*region))) {
        mark_module(*region, Loader::done);
        span = live_span(page, region);
    }
    if (!span || !region) {
        return region && executable && is_unguarded_code(*region, page, frame);
    }
    const bool in_place = span->is_mapped_by(*region);
    if (span->kind == Memory::import_table) {
        admit_copy(*span, page, frame, in_place);
        return false;
    }
    if (!in_place) {
        admit_overlay(*span, *region, page);
        return false;
    }
    if (guest_.system.ownership(frame) == System::Ownership::not_private) {
        return admit_file_page(*span, *region, page, frame);
    }
    if (!guards_hooks()) {
        return !span->loaded->module->rewritten.contains(span->page_in_file(page));
    }
    if (original_of(*span, page) == nullptr) {
        guard_around(*span, *region, page); // It may have been read in just to be copied.
    }
    return admit_copy(*span, page, frame, true);
}

// Past a limit, a module's code may have no marks or no guard. It must still run.
bool Process::is_unguarded_code(const Region& region, Va page, Gfn frame) {
    if (!degraded() || region.backing != Region::Backing::file || !region.executable) {
        return false;
    }
    const auto module = guest_.modules.find(region, *account_).module;
    const uint64_t offset = region.offset_of(page);
    const auto holds_page = [&](const Segment& code) { return offset - code.offset < code.size; };
    return module && std::ranges::any_of(module->image.code, holds_page) && !module->changed &&
           !module->was_written(region.file) && !module->rewritten.contains(offset / page_size) &&
           guest_.system.frame_of_page(region.file, offset / page_size) == frame;
}

// Other executable memory has taken the place of a loaded module's code. That is a patch, whatever
// the policy would say of the same memory somewhere else.
void Process::admit_overlay(const Span& span, const Region& region, Va page) {
    if (guest_.enforcer.enforce(*app_, info_, act_on(span, page, Act::Kind::replace_page)) <
        Action::block) {
        // Cutting a span in two makes one more.
        unmark(span_charge_.grow(1) ? span.range & region.range : span.range);
    } else if (Content* content = content_at(page)) {
        content->refused = true;
    }
}

void Process::guard_around(const Span& span, const Region& region, Va page) {
    const Va start = page - page.value % guard_window;
    const Span window = span.cut_to({start, start + guard_window});
    guest_.modules.guard(
        *span.loaded->module, region.file,
        {window.page_in_file(window.range.begin), window.page_in_file(window.range.end)},
        *account_);
    publish(window);
}

bool Process::admit_file_page(const Span& span, const Region& region, Va page, Gfn frame) {
    // Any copy of its own has been discarded.
    copies_.drop(page_range(page));
    contents_.erase(page);
    guard_around(span, region, page);

    const Module& module = *span.loaded->module;
    if (const auto guard = module.guards.find(span.page_in_file(page));
        guard != module.guards.end()) {
        return guard->second.frame() == frame;
    }
    if (module.changed && !std::exchange(span.loaded->reported, true)) {
        guest_.enforcer.enforce(*app_, info_, act_on(span, page, Act::Kind::write_file));
    }
    // If it is for want of room that the page has no guard, this reports the limit.
    return !account_->take(Resource::guards) && is_unguarded_code(region, page, frame);
}

// Null if there is no room for it.
Process::Content* Process::content_at(Va page) {
    if (const auto known = contents_.find(page); known != contents_.end()) {
        return &known->second;
    }
    Charge charge = account_->take(Resource::copies);
    return charge ? &contents_.emplace(page, Content{std::move(charge)}).first->second : nullptr;
}

// Forks share the bytes, and whoever saved them pays.
void Process::save(Content& content, const Page& bytes) {
    content.bytes = nullptr;
    Charge charge = account_->take(Resource::saved);
    content.unsaved = !charge;
    if (charge) {
        const auto saved = std::make_shared<std::pair<Page, Charge>>(bytes, std::move(charge));
        content.bytes = {saved, &saved->first};
    }
}

const Page* Process::original_of(const Span& span, Va page) const {
    const auto& guards = span.loaded->module->guards;
    const auto guard = guards.find(span.page_in_file(page));
    return span.kind == Memory::module_code && guard != guards.end()
               ? &page_at(guest_.memory, guard->second.frame())
               : nullptr;
}

// Each run of changed bytes is an act like `whole`, since an exception may cover only some. The
// first that is stopped decides, and an audit sees them all. If none has changed, the page itself
// is the act.
Action Process::judge_changes(const Act& whole, const Span& span, const Page& actual,
                              const Page& expected) {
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
        Act act = act_on(span, whole.target.address + start, Act::Kind::replace_page);
        if (span.kind == Memory::module_code) {
            act.target.code.assign(actual.begin() + start,
                                   actual.begin() + std::min(start + code_shown, page_size));
        }
        act.size = whole.spills ? 0 : end - start;
        act.suspects = whole.suspects;
        act.can_be_dropped = whole.can_be_dropped;
        harshest = std::max(harshest, guest_.enforcer.enforce(*app_, info_, act));
        start = next(end, true);
    }
    return harshest;
}

// A frame of the process's own has appeared, by copy-on-write, swap, migration or worse. It was
// out of our sight until now, so if it does not hold what it should, that counts as a write.
// Returns whether it is now guarded and as the policy allows it to be.
bool Process::admit_copy(const Span& span, Va page, Gfn frame, bool in_place) {
    if (in_place && copies_.frame_at(page) == frame) {
        return true;
    }
    const bool code = span.kind == Memory::module_code;
    const System::Ownership ownership = guest_.system.ownership(frame);
    Rights::Hold hold;
    if (ownership != System::Ownership::not_private) {
        hold = guest_.rights.deny(frame, Access::w);
        guest_.rights.tighten();
    }

    Page& actual = page_at(guest_.memory, frame);
    account_->spend(cost_of_page);
    Content unkept; // Such a page is still compared, each time it appears.
    Content* const kept = content_at(page);
    Content& content = kept != nullptr ? *kept : unkept;
    const Page* original = original_of(span, page);
    const Page* expected = content.unsaved ? &actual
                           : content.bytes ? content.bytes.get()
                                           : original;
    if (code && expected == nullptr) {
        return false;
    }
    const bool differs =
        expected != nullptr && actual != *expected && (original == nullptr || actual != *original);
    if (differs || !in_place) {
        Act act{.target = {.address = page}, .spills = !in_place};
        if (span.loaded->predates && !content.bytes && in_place) {
            act.suspects = loaded_modules();
        }
        // Putting the bytes back is safe only in a frame that nobody else can see. Code that cannot
        // be put back can at least be kept from running.
        const bool restorable = in_place && ownership == System::Ownership::exclusive;
        act.can_be_dropped = restorable || code;
        if (judge_changes(act, span, actual, differs ? *expected : actual) < Action::block) {
            content.bytes = nullptr;
        } else if (restorable) {
            actual = *expected;
        } else {
            content.refused = true;
            return false;
        }
    }
    content.refused = false;
    if (kept != nullptr && !content.bytes) {
        save(content, actual);
    }
    if (kept != nullptr && hold) {
        copies_.put(page, std::move(hold));
        publish(span.cut_to(page_range(page)));
    }
    return true;
}

} // namespace vesper
