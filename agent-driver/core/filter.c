#include "filter.h"

#include "vesper/dirty.h"

enum { PAGE = 4096 };
enum { FAULT_WRITE = 0x2, FAULT_HAS_LINEAR = 0x80, FAULT_ON_OPERAND = 0x100 };

// Where physical address zero is mapped. Unit tests put it elsewhere.
#ifndef VESPER_PHYSICAL_BASE
#define VESPER_PHYSICAL_BASE 0
#endif

static void* physical(uint64_t address) {
    return (void*)(VESPER_PHYSICAL_BASE + address); // NOLINT(performance-no-int-to-ptr)
}

// What is rare is kept out of line, so that the usual path saves few registers.
#define RARE __attribute__((noinline))
#define INLINE __attribute__((always_inline)) static inline

RARE static bool translate(uint64_t cr3, uint64_t page, struct vesper_translation* found) {
    uint64_t entry = cr3;
    for (unsigned level = VESPER_ROOT_LEVEL; level > 0; level--) {
        const uint64_t* table = physical(entry & VESPER_FRAME);
        const uint64_t* slot = &table[vesper_entry_index(page, level)];
        entry = *slot;
        if ((entry & VESPER_PRESENT) == 0) {
            break;
        }
        if (vesper_is_leaf(entry, level)) {
            *found = (struct vesper_translation){page, slot, entry,
                                                 physical(vesper_leaf_address(entry, level, page))};
            return true;
        }
    }
    return false;
}

// Whether `size` bytes of the guest's kernel are in a page that has been looked up. Every
// root maps the kernel alike, so what we remember holds whichever is loaded.
static inline bool is_known(const struct vesper_translation* known, uint64_t address,
                            uint64_t size) {
    return address - known->page <= PAGE - size && known->slot && *known->slot == known->entry;
}

static inline struct vesper_translation* translation_for(struct vesper_cpu* cpu, uint64_t address) {
    return &cpu->translations[address / PAGE % VESPER_TRANSLATIONS];
}

// Finds such bytes. Null if they are unmapped or cross a page.
static const uint8_t* guest_bytes(struct vesper_cpu* cpu, uint64_t address, uint64_t size) {
    const uint64_t offset = address % PAGE;
    struct vesper_translation* known = translation_for(cpu, address);
    if (offset + size > PAGE ||
        !(is_known(known, address, size) || translate(cpu->guest_cr3, address - offset, known))) {
        return NULL;
    }
    return known->bytes + offset;
}

RARE static bool copy_from_guest(struct vesper_cpu* cpu, uint64_t address, void* to, size_t size) {
    for (size_t i = 0; i < size; i++) {
        const uint8_t* byte = guest_bytes(cpu, address + i, 1);
        if (!byte) {
            return false;
        }
        ((uint8_t*)to)[i] = *byte;
    }
    return true;
}

static unsigned directory_word(const struct vesper_shared* shared, uint64_t address) {
    const uint32_t* directory = physical(shared->directory);
    const uint64_t frame = address / PAGE;
    return frame < shared->frame_count ? __atomic_load_n(&directory[frame], __ATOMIC_ACQUIRE) : 0;
}

static uint64_t* watched_table(const void* shared, uint64_t address) {
    return directory_word(shared, address) != 0 ? physical(address) : NULL;
}

// No change that links or unlinks a table is ours to make. If the log has been closed meanwhile,
// this faults, and nothing has been changed yet.
RARE static void log_change(const struct vesper_shared* shared, uint64_t slot, unsigned level,
                            uint64_t before, uint64_t after) {
    const uint64_t frame = slot / PAGE;
    const uint64_t* pages = physical(shared->tracked);
    const uint64_t* tables = physical(pages[frame / VESPER_ENTRIES]);
    const uint64_t table = __atomic_load_n(&tables[frame % VESPER_ENTRIES], __ATOMIC_RELAXED);
    const uint64_t block = __atomic_load_n(&shared->logs[table % VESPER_LOGS], __ATOMIC_RELAXED);
    if (block == 0) {
        return;
    }
    uint64_t* log = physical(block & VESPER_FRAME);
    const uint64_t address = table + (slot % PAGE / sizeof slot << vesper_level_shift(level));
    const uint64_t entry = vesper_log_entry(address, level, before, after);
    if (level == VESPER_ROOT_LEVEL) {
        __atomic_fetch_add(&log[VESPER_LOG_PULSE], 1, __ATOMIC_SEQ_CST);
    } else if (entry != 0) {
        log[vesper_log_place(log, block % PAGE)] = entry;
    }
}

static void log_dirtying(const void* shared, uint64_t table, unsigned index, uint64_t entry) {
    const unsigned word = directory_word(shared, table);
    if ((word & VESPER_TRACKED) != 0) {
        log_change(shared, table + index * sizeof entry, word & VESPER_LEVEL_MASK, entry,
                   entry | VESPER_DIRTY);
    }
}

static const struct vesper_site* find_site(const struct vesper_shared* shared, uint64_t rip) {
    for (uint32_t probe = 0; probe < VESPER_SITE_PROBES; probe++) {
        const struct vesper_site* site = &shared->sites[vesper_site_index(rip, probe)];
        const uint64_t known = __atomic_load_n(&site->rip, __ATOMIC_ACQUIRE);
        if (known == rip) {
            return site;
        }
        if (known == 0) {
            break;
        }
    }
    return NULL;
}

RARE static bool same_bytes(struct vesper_cpu* cpu, const struct vesper_site* site) {
    for (unsigned i = 0; i < site->length; i++) {
        const uint8_t* byte = guest_bytes(cpu, site->rip + i, 1);
        if (!byte || *byte != site->bytes[i]) {
            return false;
        }
    }
    return true;
}

// The same in one comparison. If that cannot be made, it returns false.
static inline bool plainly_same_bytes(struct vesper_cpu* cpu, const struct vesper_site* site,
                                      uint64_t rip) {
    const struct vesper_translation* known = translation_for(cpu, rip);
    uint64_t actual = 0;
    uint64_t expected = 0;
    if (site->length > sizeof actual || !is_known(known, rip, sizeof actual)) {
        return false;
    }
    __builtin_memcpy(&actual, known->bytes + (rip - known->page), sizeof actual);
    __builtin_memcpy(&expected, site->bytes, sizeof expected);
    return (actual & site->first_word_mask) == expected;
}

static inline int edit(struct vesper_cpu* cpu, uint64_t rip, struct vesper_effect effect) {
    cpu->edit.rip = rip;
    cpu->edit.rflags = effect.rflags;
    cpu->edit.gpr = effect.gpr;
    cpu->edit.value = effect.value;
    return VESPER_EXIT_EDIT;
}

// The hypercall succeeds even if nobody listens, so only a written answer counts.
RARE static int forward(struct vesper_cpu* cpu, uint64_t address, uint64_t before, uint64_t after) {
    cpu->answer = VESPER_UNANSWERED;
    vesper_forward(address, before, after);
    if (cpu->answer != VESPER_UNANSWERED) {
        cpu->busy = 0;
    }
    return cpu->answer == VESPER_STORED ? VESPER_EXIT_EDIT : VESPER_EXIT_RETRY;
}

INLINE int finish_store(struct vesper_cpu* cpu, uint64_t* slot, uint64_t before, uint64_t after) {
    const bool stored = __atomic_compare_exchange_n(slot, &before, after, false, __ATOMIC_SEQ_CST,
                                                    __ATOMIC_RELAXED);
    __atomic_store_n(&cpu->writing, 0, __ATOMIC_RELEASE);
    cpu->busy = 0;
    if (!stored) {
        return VESPER_EXIT_RETRY;
    }
    cpu->writes++;
    return VESPER_EXIT_EDIT;
}

RARE static int make_logged_store(struct vesper_cpu* cpu, const struct vesper_shared* shared,
                                  unsigned level, uint64_t before, uint64_t after) {
    const uint64_t slot = cpu->physical & ~UINT64_C(7);
    if (vesper_log_entry(0, level, before, after) != 0 || level == VESPER_ROOT_LEVEL) {
        log_change(shared, slot, level, before, after);
    }
    return finish_store(cpu, physical(slot), before, after);
}

INLINE bool store_matters(const struct vesper_shared* shared, unsigned word, uint64_t slot,
                          uint64_t before, uint64_t after) {
    if (!vesper_change_could_matter(before, after)) {
        return false;
    }
    const unsigned index = slot % PAGE / sizeof(uint64_t);
    const uint64_t page = word % VESPER_TRACKED >> VESPER_LEVEL_BITS;
    const uint64_t* marks = physical(shared->marks + page * PAGE);
    return vesper_change_matters(word & VESPER_LEVEL_MASK, index, before, after,
                                 __atomic_load_n(&marks[index], __ATOMIC_RELAXED));
}

// Makes a store whose bytes have been checked, here or through vesperd. After a race the
// instruction runs again, and so comes back here.
INLINE int make_store(struct vesper_cpu* cpu, const struct vesper_shared* shared,
                      const struct vesper_site* site, const struct vesper_frame* frame,
                      bool plain) {
    // A single-stepping guest expects a trap after the instruction, which we would not raise.
    if ((frame->rflags & VESPER_TF) != 0 ||
        !vesper_store_fits(&site->store, frame->gpr, cpu->linear)) {
        return VESPER_EXIT_RETRY;
    }
    const uint64_t address = cpu->physical & ~UINT64_C(7);
    uint64_t* slot = physical(address);
    uint64_t before = __atomic_load_n(slot, __ATOMIC_RELAXED);
    const struct vesper_effect effect =
        plain ? vesper_sized_effect(&site->store, frame->gpr, frame->rflags, before, 0, 8)
              : vesper_store_effect(&site->store, frame->gpr, frame->rflags, before,
                                    cpu->physical % 8);
    edit(cpu, frame->rip + site->length, effect);

    // Announce the write before reading the rules for it.
    __atomic_store_n(&cpu->writing, address / PAGE, __ATOMIC_SEQ_CST);
    const unsigned word = directory_word(shared, address);
    if (word == 0 || store_matters(shared, word, address, before, effect.entry)) {
        __atomic_store_n(&cpu->writing, 0, __ATOMIC_RELEASE);
        return word != 0 ? forward(cpu, address, before, effect.entry) : VESPER_EXIT_RETRY;
    }
    if (__builtin_expect((word & VESPER_TRACKED) != 0, 0)) {
        return make_logged_store(cpu, shared, word & VESPER_LEVEL_MASK, before, effect.entry);
    }
    return finish_store(cpu, slot, before, effect.entry);
}

RARE static int filter_any_store(struct vesper_cpu* cpu, const struct vesper_shared* shared,
                                 const struct vesper_site* site, const struct vesper_frame* frame) {
    return same_bytes(cpu, site) ? make_store(cpu, shared, site, frame, false) : VESPER_EXIT_RETRY;
}

// What cannot be read counts as mattering.
static bool hook_matters(struct vesper_cpu* cpu, const struct vesper_shared* shared,
                         const struct vesper_hook_filter* hook, uint64_t value) {
    if (hook->indirect) {
        const uint8_t* field = guest_bytes(cpu, value + hook->offset, sizeof value);
        if (!field) {
            return true;
        }
        __builtin_memcpy(&value, field, sizeof value);
    }
    if (hook->mask != 0 && (value & hook->mask) == 0) {
        return false;
    }
    uint64_t root = cpu->guest_cr3 & VESPER_FRAME;
    if (hook->space == VESPER_SPACE_AT_VALUE) {
        const uint8_t* table = guest_bytes(cpu, value, 1);
        root = table ? (uintptr_t)table - VESPER_PHYSICAL_BASE : UINT64_MAX;
    }
    return hook->space == VESPER_ANY_SPACE || shared->any_space ||
           root / PAGE >= shared->frame_count || directory_word(shared, root) != 0;
}

RARE static int filter_hook(struct vesper_cpu* cpu, const struct vesper_shared* shared,
                            const struct vesper_site* site, const struct vesper_frame* frame) {
    if (hook_matters(cpu, shared, &site->hook, frame->gpr[site->hook.gpr])) {
        return VESPER_EXIT_TRAP;
    }
    cpu->hooks++;
    const struct vesper_effect none = {0, frame->rflags, frame->gpr[VESPER_RAX], VESPER_RAX};
    return edit(cpu, frame->rip + site->length, none);
}

RARE static int filter_walk(struct vesper_cpu* cpu, const struct vesper_shared* shared) {
    if (vesper_finish_walk(cpu->guest_cr3, cpu->linear, cpu->physical, watched_table, log_dirtying,
                           shared)) {
        cpu->walks++;
        cpu->busy = 0;
    }
    return VESPER_EXIT_RETRY;
}

INLINE int filter_frame(struct vesper_cpu* cpu, const struct vesper_shared* shared,
                        const struct vesper_frame* frame) {
    const uint64_t fault = cpu->qualification & (FAULT_WRITE | FAULT_HAS_LINEAR | FAULT_ON_OPERAND);
    const struct vesper_site* site = frame->cs % 4 == 0 ? find_site(shared, frame->rip) : NULL;
    if (site && site->kind == VESPER_SITE_HOOK) {
        return filter_hook(cpu, shared, site, frame);
    }
    if (cpu->busy == 0) {
        return VESPER_EXIT_RETRY;
    }
    if (site && fault == (FAULT_WRITE | FAULT_HAS_LINEAR | FAULT_ON_OPERAND)) {
        return plainly_same_bytes(cpu, site, frame->rip) && site->store.plain
                   ? make_store(cpu, shared, site, frame, true)
                   : filter_any_store(cpu, shared, site, frame);
    }
    return fault == (FAULT_WRITE | FAULT_HAS_LINEAR) ? filter_walk(cpu, shared) : VESPER_EXIT_RETRY;
}

// The registers that the gate pushed are used in place, unless they straddle two pages.
RARE static int filter_any_frame(struct vesper_cpu* cpu, const struct vesper_shared* shared) {
    struct vesper_frame copy;
    const struct vesper_frame* frame = (const void*)guest_bytes(cpu, cpu->guest_rsp, sizeof copy);
    if (!frame && !copy_from_guest(cpu, cpu->guest_rsp, &copy, sizeof copy)) {
        return VESPER_EXIT_TRAP;
    }
    return filter_frame(cpu, shared, frame ? frame : &copy);
}

// Whatever returns with the #VE still busy is left to vesperd: the instruction runs again,
// and this time its fault is an ordinary exit.
int vesper_filter(struct vesper_cpu* cpu, const struct vesper_shared* shared) {
    const struct vesper_translation* known = translation_for(cpu, cpu->guest_rsp);
    if (!is_known(known, cpu->guest_rsp, sizeof(struct vesper_frame))) {
        return filter_any_frame(cpu, shared);
    }
    return filter_frame(cpu, shared, (const void*)(known->bytes + (cpu->guest_rsp - known->page)));
}
