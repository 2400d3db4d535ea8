// x86-64 page-table entries, and the one rule for which changes to them matter.
#ifndef VESPER_PAGING_H
#define VESPER_PAGING_H

#include <stdbool.h>
#include <stdint.h>

#define VESPER_PRESENT UINT64_C(0x01)
#define VESPER_WRITABLE UINT64_C(0x02)
#define VESPER_USER UINT64_C(0x04)
#define VESPER_ACCESSED UINT64_C(0x20)
#define VESPER_DIRTY UINT64_C(0x40)
#define VESPER_LARGE UINT64_C(0x80)
#define VESPER_FRAME UINT64_C(0x000ffffffffff000)
#define VESPER_NO_EXECUTE UINT64_C(0x8000000000000000)
#define VESPER_RELEVANT                                                                            \
    (VESPER_PRESENT | VESPER_WRITABLE | VESPER_USER | VESPER_LARGE | VESPER_FRAME |                \
     VESPER_NO_EXECUTE)

// A mark is vesperd's word on one virtual page. Zero means unmarked.
#define VESPER_MARKED UINT64_C(0x1)
#define VESPER_PUBLISHED UINT64_C(0x2) // The frame bits name a guarded frame that belongs here.
#define VESPER_CODE UINT64_C(0x4)      // That frame may also be executable, if read-only.
// Not a module's page. A published frame is one that cannot run yet, and so may be mapped in any
// way. With none, nothing is held for what is there now, which may go unannounced.
#define VESPER_GENERATED UINT64_C(0x10)
// A mark is of all that one entry covers, at any level. This one says that none of it matters.
#define VESPER_UNWATCHED UINT64_C(0x8)

enum { VESPER_ROOT_LEVEL = 4, VESPER_ENTRIES = 512, VESPER_USER_ENTRIES = 256 };
enum { VESPER_LOGS = 64 };

// Levels count from 1, the tables of 4 KiB pages.
static inline unsigned vesper_level_shift(unsigned level) {
    return 3 + 9 * level;
}

static inline unsigned vesper_entry_index(uint64_t address, unsigned level) {
    return (unsigned)(address >> vesper_level_shift(level)) % VESPER_ENTRIES;
}

static inline bool vesper_is_leaf(uint64_t entry, unsigned level) {
    return level == 1 || (level < VESPER_ROOT_LEVEL && (entry & VESPER_LARGE) != 0);
}

// The physical address that a leaf gives to a virtual one.
static inline uint64_t vesper_leaf_address(uint64_t entry, unsigned level, uint64_t address) {
    const uint64_t within = (UINT64_C(1) << vesper_level_shift(level)) - 1;
    return (entry & VESPER_FRAME & ~within) | (address & within);
}

// Whether vesperd needs to know nothing of a leaf with this value.
static inline bool vesper_leaf_is_plain(uint64_t entry, uint64_t mark) {
    if ((entry & VESPER_PRESENT) == 0) {
        return true;
    }
    const bool executable = (entry & VESPER_NO_EXECUTE) == 0;
    if (mark == 0) {
        return !executable;
    }
    if (mark == VESPER_UNWATCHED) {
        return true;
    }
    const bool published = (mark & VESPER_PUBLISHED) != 0 && ((entry ^ mark) & VESPER_FRAME) == 0;
    if ((mark & VESPER_GENERATED) != 0) {
        return published || !executable;
    }
    return published &&
           (!executable || ((mark & VESPER_CODE) != 0 && (entry & VESPER_WRITABLE) == 0));
}

static inline bool vesper_change_could_matter(uint64_t before, uint64_t after) {
    return ((before | after) & VESPER_PRESENT) != 0 && ((before ^ after) & VESPER_RELEVANT) != 0;
}

__attribute__((always_inline)) static inline bool
vesper_change_matters(unsigned level, unsigned index, uint64_t before, uint64_t after,
                      uint64_t mark) {
    if (!vesper_change_could_matter(before, after)) {
        return false;
    }
    if (level > 1) {
        return mark != VESPER_UNWATCHED &&
               (level < VESPER_ROOT_LEVEL || index < VESPER_USER_ENTRIES);
    }
    return !vesper_leaf_is_plain(after, mark) ||
           (!vesper_leaf_is_plain(before, mark) && mark != VESPER_GENERATED);
}

// Returns the table at a physical address if it is watched, and null if it is not.
typedef uint64_t* (*vesper_watched_table)(const void* context, uint64_t address);
// Is told of a leaf in that table, before the walk makes it dirty.
typedef void (*vesper_dirtying)(const void* context, uint64_t table, unsigned index,
                                uint64_t entry);

// Does what the page walker was refused, and returns whether that changed anything.
//
// The fault does not say whether the access was a write. So the first pass sets accessed bits
// only. If the same leaf faults again with those all set, the walker can only want it dirty.
static inline bool vesper_finish_walk(uint64_t cr3, uint64_t linear, uint64_t faulted,
                                      vesper_watched_table watched, vesper_dirtying dirtying,
                                      const void* context) {
    bool changed = false;
    uint64_t parent = cr3;
#pragma GCC unroll 4
    for (unsigned level = VESPER_ROOT_LEVEL; level > 0; level--) {
        uint64_t* table = watched(context, parent & VESPER_FRAME);
        if (!table) {
            break;
        }
        uint64_t* slot = &table[vesper_entry_index(linear, level)];
        uint64_t entry = __atomic_load_n(slot, __ATOMIC_RELAXED);
        if ((entry & VESPER_PRESENT) == 0) {
            break;
        }
        const bool leaf = vesper_is_leaf(entry, level);
        uint64_t wanted = entry | VESPER_ACCESSED;
        if (leaf && !changed && wanted == entry && (entry & VESPER_WRITABLE) != 0 &&
            ((parent ^ faulted) & VESPER_FRAME) == 0) {
            wanted |= VESPER_DIRTY;
            dirtying(context, parent & VESPER_FRAME, vesper_entry_index(linear, level), entry);
        }
        if (wanted != entry) {
            changed = true;
            if (!__atomic_compare_exchange_n(slot, &entry, wanted, false, __ATOMIC_SEQ_CST,
                                             __ATOMIC_RELAXED)) {
                break; // Someone else changed it; the CPU will walk again.
            }
        }
        if (leaf) {
            break;
        }
        parent = entry;
    }
    return changed;
}

#endif
