// Page tracking: the dirty logs that a guest's module asks for, and working sets. A log rides on
// the page-table monitor, which then watches all of its process's tables. vesper/track.h has its
// layout.
#pragma once

#include <memory>

#include "memory/page_table_observer.hpp"
#include "memory/permissions.hpp"
#include "memory/table_filter.hpp"

namespace vesper {

class DirtyLog;

// One guest's.
class DirtyLogs {
public:
    // `filter` may be null.
    DirtyLogs(PhysicalMemory& memory, const Permissions& permissions, TableFilter* filter)
        : memory_(memory), permissions_(permissions), filter_(filter) {}

    // `block` is as the module gives it. Null if there are too many; throws GuestFault if we must
    // not write there.
    std::unique_ptr<DirtyLog> open(uint64_t block);
    bool owns(Gfn frame) const;
    void miss_all();

private:
    friend DirtyLog;

    PhysicalMemory& memory_;
    const Permissions& permissions_;
    TableFilter* filter_;
    std::array<DirtyLog*, VESPER_LOGS> open_{}; // By number. There is no log 0.
};

class DirtyLog final : public PageTableObserver {
public:
    DirtyLog(DirtyLogs& all, unsigned number, uint64_t block);
    ~DirtyLog() override;
    DirtyLog(const DirtyLog&) = delete;
    DirtyLog& operator=(const DirtyLog&) = delete;

    uint64_t block() const { return block_; }
    bool kept() const { return kept_; }

    unsigned number() const override { return number_; }
    void changing(Va address, unsigned level, uint64_t before, uint64_t after) override;
    void miss() override;
    void give_up() override;

private:
    uint64_t& word(uint64_t index) const;
    void put(uint64_t entry);
    void put_all_under(Va base, unsigned level, uint64_t entry, bool arriving);
    template <class Work>
    void attempt(const Work& work);

    DirtyLogs& all_;
    unsigned number_;
    uint64_t block_;
    bool kept_ = true;
};

} // namespace vesper
