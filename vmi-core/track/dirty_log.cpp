#include "track/dirty_log.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "memory/virtual_memory.hpp"
#include "vesper/dirty.h"

namespace vesper {
namespace {

unsigned order_of(uint64_t block) {
    return block % page_size;
}

} // namespace

std::unique_ptr<DirtyLog> DirtyLogs::open(uint64_t block) {
    if (order_of(block) > VESPER_LOG_MAX_ORDER) {
        throw GuestFault("its log is too large");
    }
    const Frames frames = frames_of_log(block);
    for (Gfn frame = frames.begin; frame < frames.end; frame += 1) {
        if (!memory_.is_ram(frame) || !includes(permissions_.allowed(frame), Access::rw) ||
            owns(frame)) {
            throw GuestFault("its log is not in memory that is free for one");
        }
    }
    auto* const free = std::find(open_.begin() + 1, open_.end(), nullptr);
    return free == open_.end() ? nullptr
                               : std::make_unique<DirtyLog>(*this, free - open_.begin(), block);
}

bool DirtyLogs::owns(Gfn frame) const {
    return std::ranges::any_of(open_, [&](const DirtyLog* log) {
        return log != nullptr && frames_of_log(log->block()).contains(frame);
    });
}

void DirtyLogs::miss_all() {
    for (DirtyLog* log : open_) {
        if (log != nullptr) {
            log->miss();
        }
    }
}

DirtyLog::DirtyLog(DirtyLogs& all, unsigned number, uint64_t block)
    : all_(all), number_(number), block_(block) {
    all.open_.at(number) = this;
    if (all.filter_ != nullptr) {
        all.filter_->open_log(number, block);
    }
}

DirtyLog::~DirtyLog() {
    DirtyLog::give_up();
    all_.open_.at(number_) = nullptr;
}

// Its pulse stops, which is how the module learns of it.
void DirtyLog::give_up() {
    if (std::exchange(kept_, false) && all_.filter_ != nullptr) {
        all_.filter_->close_log(number_, block_);
    }
}

template <class Work>
void DirtyLog::attempt(const Work& work) {
    try {
        if (kept_) {
            work();
        }
    } catch (const GuestFault&) {
        give_up();
    }
}

uint64_t& DirtyLog::word(uint64_t index) const {
    return table_at(all_.memory_,
                    frame_in(block_) + index / VESPER_ENTRIES)[index % VESPER_ENTRIES];
}

void DirtyLog::put(uint64_t entry) {
    if (entry != 0) {
        __atomic_store_n(&word(vesper_log_place(&word(0), order_of(block_))), entry,
                         __ATOMIC_RELEASE);
    }
}

void DirtyLog::miss() {
    attempt([this] {
        __atomic_fetch_add(&word(VESPER_LOG_HEAD), VESPER_LOG_CAPACITY(order_of(block_)) + 1,
                           __ATOMIC_SEQ_CST);
    });
}

// A table is nearly always empty when it comes or goes. mremap and huge pages move full ones.
void DirtyLog::put_all_under(Va base, unsigned level, uint64_t entry, bool arriving) {
    const auto put_leaf = [&](Va address, unsigned at, uint64_t leaf) {
        put(vesper_log_entry(address.value, at, arriving ? 0 : leaf, arriving ? leaf : 0));
    };
    if (!vesper_links_table(entry, level)) {
        put_leaf(base, level, entry);
        return;
    }
    const uint64_t* entries = table_at(all_.memory_, frame_in(entry));
    for (unsigned i = 0; i < VESPER_ENTRIES; i++) {
        const uint64_t below = load_entry(entries[i]);
        if (level == 2) {
            put_leaf(base + i * page_size, 1, below);
        } else if (below != 0) {
            miss();
            return;
        }
    }
}

void DirtyLog::changing(Va address, unsigned level, uint64_t before, uint64_t after) {
    attempt([&] {
        const bool linked = vesper_links_table(before, level);
        const bool links = vesper_links_table(after, level);
        if (level == VESPER_ROOT_LEVEL) {
            __atomic_fetch_add(&word(VESPER_LOG_PULSE), 1, __ATOMIC_SEQ_CST);
        }
        if (!linked && !links) {
            put(vesper_log_entry(address.value, level, before, after));
        } else if (linked != links || frame_in(before) != frame_in(after)) {
            put_all_under(address, level, before, false);
            put_all_under(address, level, after, true);
        }
    });
}

} // namespace vesper
