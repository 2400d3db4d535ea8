// What a process does with each frame that appears at an executable or marked address.
#include <utility>

#include "base/error.hpp"
#include "guest/process.hpp"
#include "memory/virtual_memory.hpp"

namespace vesper {
namespace {

// When one page of code is missing, the guest has usually just read in its neighbours too.
constexpr uint64_t guard_window = 256 * page_size;

} // namespace

void Process::mapped(const Mirror::Leaf& leaf) {
    const auto admitted = [&](Va page, Gfn frame) {
        try {
            return admit(page, frame, leaf.executable);
        } catch (const GuestFault& fault) {
            guest_.enforcer.gap(fault.what());
            return false;
        }
    };
    if (!leaf.executable && marks_.within(leaf.range).empty()) {
        return;
    }
    for (Va page = leaf.range.begin; page < leaf.range.end; page += page_size) {
        const Gfn frame = leaf.first_frame + (page - leaf.range.begin) / page_size;
        // One look at the region is enough for the whole of a large page.
        const bool code = (page == leaf.range.begin || marks_.at(page)) && admitted(page, frame);
        if (leaf.executable && !code) {
            denied_.put(page, guest_.rights.deny(frame, Access::x));
        } else {
            denied_.drop(page_range(page));
        }
    }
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
        return false;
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

// Other executable memory has taken the place of a loaded module's code. That is a patch, whatever
// the policy would say of the same memory somewhere else.
void Process::admit_overlay(const Span& span, const Region& region, Va page) {
    if (guest_.enforcer.enforce(app_, info_, act_on(span, page, Act::Kind::replace_page)) <
        Action::block) {
        unmark(span.range & region.range);
    } else {
        contents_[page].refused = true;
    }
}

void Process::guard_around(const Span& span, const Region& region, Va page) {
    const Va start = page - page.value % guard_window;
    const Span window = span.cut_to({start, start + guard_window});
    guest_.modules.guard(
        *span.loaded->module, region.file,
        {window.page_in_file(window.range.begin), window.page_in_file(window.range.end)});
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
        guest_.enforcer.enforce(app_, info_, act_on(span, page, Act::Kind::write_file));
    }
    return false;
}

const Page* Process::original_of(const Span& span, Va page) const {
    const auto& guards = span.loaded->module->guards;
    const auto guard = guards.find(span.page_in_file(page));
    return span.kind == Memory::module_code && guard != guards.end()
               ? &page_at(guest_.memory, guard->second.frame())
               : nullptr;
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
    Content& content = contents_[page];
    const Page* original = original_of(span, page);
    const Page* expected = content.bytes ? content.bytes.get() : original;
    if (code && expected == nullptr) {
        return false;
    }
    const bool differs =
        expected != nullptr && actual != *expected && (original == nullptr || actual != *original);
    if (differs || !in_place) {
        Act act = act_on(span, page, Act::Kind::replace_page);
        if (differs) {
            const auto distance = std::ranges::mismatch(actual, *expected).in1 - actual.begin();
            act = act_on(span, page + distance, Act::Kind::replace_page);
        }
        // Putting the bytes back is safe only in a frame that nobody else can see. Code that cannot
        // be put back can at least be kept from running.
        const bool restorable = in_place && ownership == System::Ownership::exclusive;
        act.can_be_dropped = restorable || code;
        if (guest_.enforcer.enforce(app_, info_, act) < Action::block) {
            content.bytes = nullptr;
        } else if (restorable) {
            actual = *expected;
        } else {
            content.refused = true;
            return false;
        }
    }
    content.refused = false;
    if (!content.bytes) {
        content.bytes = std::make_shared<Page>(actual);
    }
    if (hold) {
        copies_.put(page, std::move(hold));
        publish(span.cut_to(page_range(page)));
    }
    return true;
}

} // namespace vesper
