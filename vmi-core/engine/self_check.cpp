#include "engine/self_check.hpp"

#include <fmt/format.h>

#include "memory/virtual_memory.hpp"

namespace vesper {
namespace {

constexpr size_t finding_limit = 32;
constexpr size_t unwatched_limit = 1 << 14; // Tables, in one process.

std::string letters(Access access) {
    return {includes(access, Access::r) ? 'r' : '-', includes(access, Access::w) ? 'w' : '-',
            includes(access, Access::x) ? 'x' : '-'};
}

} // namespace

struct SelfCheck::Walk {
    const Subject& process;
    std::set<PageTableMonitor::Location> monitored;
    std::set<PageTableMonitor::Location> reached;
    std::set<Va> denied;
    size_t unwatched = 0;
};

void SelfCheck::check_process(const Subject& process) {
    Walk state{process, process.space.places()};
    for (const Gfn root : process.roots) {
        walk(state, {root, VESPER_ROOT_LEVEL, Va{0}});
    }
    for (const PageTableMonitor::Location& table : state.monitored) {
        if (!state.reached.contains(table)) {
            find(fmt::format("{}: table {:#x} is monitored, but no longer maps {:#x}", process.name,
                             table.frame.value, table.base.value));
        }
    }
    const std::map<Va, Permissions::Restriction> none;
    for (const auto& [page, restriction] :
         process.denied != nullptr ? process.denied->all() : none) {
        if (process.space.mark_at(page) ==
            (VESPER_GENERATED | VESPER_PUBLISHED | address_of(restriction.frame()).value)) {
            taken_[restriction.frame()] = taken_[restriction.frame()] | Access::x;
        } else if (!state.denied.contains(page)) {
            find(fmt::format("{}: frame {:#x} is denied, but is not executable at {:#x}",
                             process.name, restriction.frame().value, page.value));
        }
    }
    // These outlast their mappings, until the guest uses the frame for something else.
    for (const auto& [page, restriction] : process.copies.all()) {
        taken_[restriction.frame()] = taken_[restriction.frame()] | Access::w;
    }
}

// It enters only tables that the page-table monitor has, so the guest cannot make it any longer
// than that. NOLINTNEXTLINE(misc-no-recursion): as deep as the page tables.
void SelfCheck::walk(Walk& state, PageTableMonitor::Location table) {
    if (memory_.find(table.frame) == nullptr || !state.reached.insert(table).second) {
        return;
    }
    tables_.insert(table.frame);
    taken_[table.frame] = taken_[table.frame] | Access::w;
    if (!state.monitored.contains(table)) {
        find(fmt::format("{}: table {:#x} maps {:#x}, but is not monitored", state.process.name,
                         table.frame.value, table.base.value));
        return;
    }
    const uint64_t* entries = table_at(memory_, table.frame);
    const uint64_t span = entry_span(table.level);
    const unsigned count = table.level == VESPER_ROOT_LEVEL ? VESPER_USER_ENTRIES : VESPER_ENTRIES;
    for (unsigned i = 0; i < count; i++) {
        const uint64_t entry = load_entry(entries[i]);
        const Va base = table.base + i * span;
        if ((entry & VESPER_PRESENT) == 0) {
            continue;
        }
        if (!state.process.space.watches({base, base + span})) {
            check_unwatched(state, entry, table.level, base);
            continue;
        }
        if (!vesper_is_leaf(entry, table.level)) {
            walk(state, {frame_in(entry), table.level - 1, base});
            continue;
        }
        for (Va page = base; page < base + span; page += page_size) {
            const Gpa address{vesper_leaf_address(entry, table.level, page.value)};
            check_leaf(state, page, frame_of(address), entry);
        }
    }
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the page tables.
void SelfCheck::check_unwatched(Walk& state, uint64_t entry, unsigned level, Va base) {
    if ((entry & VESPER_PRESENT) == 0) {
        return;
    }
    if (vesper_is_leaf(entry, level)) {
        if ((entry & VESPER_NO_EXECUTE) == 0 &&
            !(state.process.space.is_exempt({base, base + entry_span(level)}) &&
              state.process.may_run(base, frame_in(entry)))) {
            find(fmt::format("{}: {:#x} is executable, but its table is not watched",
                             state.process.name, base.value));
        }
    } else if (++state.unwatched < unwatched_limit && memory_.find(frame_in(entry)) != nullptr) {
        const uint64_t* entries = table_at(memory_, frame_in(entry));
        for (uint64_t i = 0; i < VESPER_ENTRIES; i++) {
            check_unwatched(state, load_entry(entries[i]), level - 1,
                            base + i * entry_span(level - 1));
        }
    }
}

void SelfCheck::check_leaf(Walk& state, Va page, Gfn frame, uint64_t entry) {
    const Subject& process = state.process;
    const auto find_here = [&](std::string_view what) {
        find(fmt::format("{}: frame {:#x} at {:#x} {}", process.name, frame.value, page.value,
                         what));
    };
    const uint64_t mark = process.space.mark_at(page);
    const bool published = (mark & VESPER_PUBLISHED) != 0 && frame_in(mark) == frame;
    const bool guarded = (mark & VESPER_GENERATED) != 0 ? process.denies(page, frame)
                                                        : process.copies.frame_at(page) == frame ||
                                                              includes(held_(frame), Access::w);
    if (published && !guarded) {
        find_here("is published, but nothing guards it");
    }
    if ((entry & VESPER_NO_EXECUTE) != 0) {
        if (mark != 0 && !published && process.needs_guard(page, frame)) {
            find_here("is marked, but not guarded");
        }
    } else if (process.denies(page, frame)) {
        state.denied.insert(page);
        taken_[frame] = taken_[frame] | Access::x;
    } else if (!(published && (mark & VESPER_CODE) != 0) && !process.may_run(page, frame)) {
        find_here("is executable, but neither guarded code nor denied");
    }
}

void SelfCheck::check_guest_frame(Gfn frame, Access actual) {
    const auto found = taken_.find(frame);
    const Access wanted = ~(held_(frame) | (found != taken_.end() ? found->second : Access::none));
    if (actual != wanted) {
        find(fmt::format("frame {:#x} is {} in the guest's view, and should be {}", frame.value,
                         letters(actual), letters(wanted)));
    }
}

void SelfCheck::check_agent_frame(Gfn frame, Access actual) {
    if (!includes(tables_.contains(frame) ? Access::rw : Access::r, actual)) {
        find(fmt::format("frame {:#x} is {} in the agent's view", frame.value, letters(actual)));
    }
}

void SelfCheck::find(std::string finding) {
    if (findings_.size() < finding_limit) {
        findings_.push_back(std::move(finding));
    } else {
        left_out_++;
    }
}

std::vector<std::string> SelfCheck::findings() const {
    std::vector<std::string> all = findings_;
    if (left_out_ != 0) {
        all.push_back(fmt::format("and {} more", left_out_));
    }
    return all;
}

} // namespace vesper
