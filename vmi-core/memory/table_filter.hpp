#pragma once

#include <array>
#include <span>

#include "vesper/paging.h"
#include "vesper/store.h"
#include "xen/machine.hpp"

namespace vesper {

// The marks of a table's 512 entries.
using Marks = std::array<uint64_t, VESPER_ENTRIES>;

// A dirty log's `block` is its address plus its order.
inline Frames frames_of_log(uint64_t block) {
    const Gfn first = frame_of(Gpa{block});
    return {first, first + (uint64_t{1} << block % page_size)};
}

// The agent, as the page-table monitor sees it: something that completes irrelevant writes in our
// place. Once a call that changes a table's rules returns, no write under the old rules can still
// land.
class TableFilter {
public:
    virtual ~TableFilter() = default;
    // Starts filtering a table, or gives it new marks, which may be null. If it returns false, the
    // table is not filtered and its faults must come to vesperd. `tracking` is zero, or the
    // table's first address plus the number of a dirty log.
    virtual bool admit(Gfn table, unsigned level, const Marks* marks, uint64_t tracking) = 0;
    // The same for some marks of a leaf table. If it returns false, call admit().
    virtual bool amend(Gfn table, unsigned first, std::span<const uint64_t> marks) = 0;
    virtual void dismiss(Gfn table) = 0;
    // Both take effect at commit(), but a log that is closed gets no new pulse.
    virtual void open_log(unsigned number, uint64_t block) = 0;
    virtual void close_log(unsigned number, uint64_t block) = 0;
    virtual void learn(Va rip, std::span<const uint8_t> bytes, const vesper_store& store) = 0;
    // Tells Xen of the tables admitted and dismissed.
    virtual void commit() = 0;
};

} // namespace vesper
