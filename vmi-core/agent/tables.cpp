#include "agent/tables.hpp"

#include <spdlog/spdlog.h>

#include "agent/space.hpp"
#include "base/error.hpp"

namespace vesper {
namespace {

// A table takes a page of marks if it is over code. They are the host's memory, so they come in
// batches as they are needed. The limit is above what the limits on processes let ordinary ones
// need.
constexpr uint64_t mark_batch = 256;
constexpr size_t mark_page_limit = 1 << 16;
constexpr unsigned refusals_between_tries = 4096;
// A site that no longer applies. It keeps its place, so that later ones are still found.
constexpr uint64_t retired = 1;

template <class T>
void store_release(T& place, T value) {
    __atomic_store_n(&place, value, __ATOMIC_RELEASE);
}

} // namespace

AgentTables::AgentTables(const Domain& domain, ReservedFrames& reserved, View& view,
                         const ReservedFrames::Block& cpus)
    : reserved_(reserved), view_(view), fence_(view, {cpus.pages, cpus.frames.size()}),
      frame_count_(domain.ram().back().end.value),
      shared_(allocate_readable(pages_for(sizeof(vesper_shared)))),
      directory_(allocate_readable(pages_for(frame_count_ * sizeof(uint32_t)))),
      blank_marks_(allocate_readable(1)) {
    shared().frame_count = frame_count_;
    shared().directory = directory_.address().value;
    shared().marks = blank_marks_.address().value;
    add_mark_pages();
}

void AgentTables::add_mark_pages() {
    const ReservedFrames::Block block = allocate_readable(mark_batch);
    const uint32_t first = block.frames.begin - blank_marks_.frames.begin;
    marks_.resize(first + mark_batch);
    for (uint32_t i = 0; i < mark_batch; i++) {
        marks_[first + i] = &block.pages[i];
        free_mark_pages_.push_back(first + i);
    }
    mark_page_count_ += mark_batch;
}

// Zero if there is none to be had.
uint32_t AgentTables::take_mark_page() {
    if (free_mark_pages_.empty() && mark_page_count_ < mark_page_limit && refusals_to_wait_ == 0) {
        try {
            add_mark_pages();
        } catch (const Error& error) {
            spdlog::warn("{}; some of its page tables are slower meanwhile", error.what());
            refusals_to_wait_ = refusals_between_tries;
        }
    }
    if (free_mark_pages_.empty()) {
        count_limit("agent_marks");
        refusals_to_wait_ -= std::min(refusals_to_wait_, 1U);
        return 0;
    }
    const uint32_t page = free_mark_pages_.back();
    free_mark_pages_.pop_back();
    return page;
}

ReservedFrames::Block AgentTables::allocate_readable(uint64_t pages) {
    const ReservedFrames::Block block = reserved_.allocate(pages);
    grant(view_, block, Access::r);
    return block;
}

// Returns false if the host has no memory for it.
bool AgentTables::note_tracking(Gfn table, uint64_t tracking) {
    if (tracking == 0) {
        tracked_.erase(table);
        return true;
    }
    const uint64_t index = table.value / VESPER_ENTRIES;
    try {
        if (!tracking_index_) {
            tracking_index_ = allocate_readable(pages_for(pages_for(frame_count_ * 8) * 8));
            store_release(shared().tracked, tracking_index_->address().value);
        }
        if (!tracking_pages_.contains(index)) {
            const Gpa page =
                tracking_pages_.emplace(index, allocate_readable(1)).first->second.address();
            store_release(reinterpret_cast<uint64_t*>(tracking_index_->pages)[index], page.value);
        }
    } catch (const Error&) {
        return false;
    }
    auto* words = reinterpret_cast<uint64_t*>(tracking_pages_.at(index).pages);
    store_release(words[table.value % VESPER_ENTRIES], tracking);
    tracked_.insert(table);
    return true;
}

void AgentTables::open_log(unsigned number, uint64_t block) {
    for (Frames left = frames_of_log(block); !left.empty(); left.begin += 1) {
        fence_.allow(left.begin);
    }
    store_release(shared().logs[number], block);
}

void AgentTables::close_log(unsigned number, uint64_t block) {
    store_release(shared().logs[number], uint64_t{0});
    for (Frames left = frames_of_log(block); !left.empty(); left.begin += 1) {
        fence_.forbid(left.begin);
    }
}

bool AgentTables::admit(Gfn table, unsigned level, const Marks* marks, uint64_t tracking) {
    if (table.value >= frame_count_ || !note_tracking(table, tracking)) {
        return false;
    }
    fence_.allow(table);
    uint32_t& page = mark_pages_[table];
    if (marks != nullptr && page == 0) {
        page = take_mark_page();
        // Without marks, an upper table's changes are all forwarded. A leaf table cannot do
        // without.
        if (page == 0 && level == 1) {
            return false;
        }
    }
    if (page != 0) {
        static constexpr Marks blank{};
        write_marks(page, 0, marks != nullptr ? *marks : blank);
    }
    publish(table, page << VESPER_LEVEL_BITS | level);
    return true;
}

bool AgentTables::amend(Gfn table, unsigned first, std::span<const uint64_t> marks) {
    const auto known = mark_pages_.find(table);
    if (known == mark_pages_.end() || known->second == 0) {
        return false;
    }
    write_marks(known->second, first, marks);
    publish(table, known->second << VESPER_LEVEL_BITS | 1);
    return true;
}

void AgentTables::write_marks(uint32_t page, unsigned first, std::span<const uint64_t> marks) {
    uint64_t* live = reinterpret_cast<uint64_t*>(marks_[page]) + first;
#pragma GCC unroll 16
    for (const uint64_t mark : marks) {
        store_release(*live++, mark);
    }
}

void AgentTables::dismiss(Gfn table) {
    if (const auto known = mark_pages_.extract(table)) {
        tracked_.erase(table);
        publish(table, 0);
        fence_.forbid(table);
        if (known.mapped() != 0) {
            free_mark_pages_.push_back(known.mapped());
        }
    }
}

void AgentTables::publish(Gfn table, uint32_t word) {
    word |= tracked_.contains(table) ? VESPER_TRACKED : 0;
    __atomic_store_n(&reinterpret_cast<uint32_t*>(directory_.pages)[table.value], word,
                     __ATOMIC_SEQ_CST);
    fence_.cut_off(table);
}

void AgentTables::commit() {
    fence_.commit();
}

void AgentTables::learn(Va rip, std::span<const uint8_t> bytes, const vesper_store& store) {
    if (!has_hook(rip)) {
        add_site(vesper_store_site(rip.value, bytes.data(), bytes.size(), store));
    }
}

bool AgentTables::add_hook(Va rip, uint8_t rest, vesper_hook_filter filter) {
    vesper_site site{};
    site.rip = rip.value;
    site.kind = VESPER_SITE_HOOK;
    site.length = rest;
    site.hook = filter;
    return add_site(site);
}

void AgentTables::want_any_space(bool wanted) {
    store_release(shared().any_space, uint64_t{wanted});
}

bool AgentTables::has_hook(Va rip) const {
    for (uint32_t probe = 0; probe < VESPER_SITE_PROBES; probe++) {
        const vesper_site& site = sites_.at(vesper_site_index(rip.value, probe));
        if (site.rip == rip.value) {
            return site.kind == VESPER_SITE_HOOK;
        }
    }
    return false;
}

// Another vCPU may be reading, so a site is written once, with its address last.
bool AgentTables::add_site(const vesper_site& site) {
    auto& live = shared().sites;
    for (uint32_t probe = 0; probe < VESPER_SITE_PROBES; probe++) {
        const uint32_t index = vesper_site_index(site.rip, probe);
        vesper_site& known = sites_.at(index);
        if (known.rip == site.rip) {
            known.rip = retired;
            store_release(live[index].rip, retired);
        } else if (known.rip == 0) {
            known = site;
            known.rip = 0;
            live[index] = known;
            known.rip = site.rip;
            store_release(live[index].rip, site.rip);
            return true;
        }
    }
    count_limit("agent_sites");
    return false;
}

} // namespace vesper
