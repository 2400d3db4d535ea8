#include "filter.h"

#include "vesper/paging.h"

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
#define RARE __attribute__((noinline, cold))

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

// Finds `size` bytes of the guest's kernel, unless they are unmapped or cross a page. Every root
// maps the kernel alike, so what we remember holds whichever is loaded.
static inline const uint8_t* guest_bytes(struct vesper_cpu* cpu, uint64_t address, uint64_t size) {
    const uint64_t offset = address % PAGE;
    const uint64_t page = address - offset;
    struct vesper_translation* known = &cpu->translations[address / PAGE % VESPER_TRANSLATIONS];
    if (offset + size > PAGE || page == 0 ||
        !((known->page == page && *known->slot == known->entry) ||
          translate(cpu->guest_cr3, page, known))) {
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

// The registers that the gate pushed. They are used in place unless they straddle two pages.
static const struct vesper_frame* guest_frame(struct vesper_cpu* cpu, struct vesper_frame* copy) {
    const void* frame = guest_bytes(cpu, cpu->guest_rsp, sizeof *copy);
    if (frame) {
        return frame;
    }
    return copy_from_guest(cpu, cpu->guest_rsp, copy, sizeof *copy) ? copy : NULL;
}

static unsigned directory_word(const struct vesper_shared* shared, uint64_t address) {
    const uint16_t* directory = physical(shared->directory);
    const uint64_t frame = address / PAGE;
    return frame < shared->frame_count ? __atomic_load_n(&directory[frame], __ATOMIC_ACQUIRE) : 0;
}

static uint64_t* watched_table(const void* shared, uint64_t address) {
    return directory_word(shared, address) != 0 ? physical(address) : NULL;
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

RARE static bool same_bytes_one_by_one(struct vesper_cpu* cpu, const struct vesper_site* site) {
    for (unsigned i = 0; i < site->length; i++) {
        const uint8_t* byte = guest_bytes(cpu, site->rip + i, 1);
        if (!byte || *byte != site->bytes[i]) {
            return false;
        }
    }
    return true;
}

static bool same_bytes(struct vesper_cpu* cpu, const struct vesper_site* site) {
    uint64_t actual = 0;
    uint64_t expected = 0;
    const uint8_t* code = guest_bytes(cpu, site->rip, sizeof actual);
    if (!code || site->length > sizeof actual) {
        return same_bytes_one_by_one(cpu, site);
    }
    __builtin_memcpy(&actual, code, sizeof actual);
    __builtin_memcpy(&expected, site->bytes, sizeof expected);
    return (actual & site->first_word_mask) == expected;
}

static int edit(struct vesper_cpu* cpu, uint64_t rip, struct vesper_effect effect) {
    cpu->edit.rip = rip;
    cpu->edit.rflags = effect.rflags;
    cpu->edit.gpr = effect.gpr;
    cpu->edit.value = effect.value;
    return VESPER_EXIT_EDIT;
}

// Changes the faulting entry if it still holds `before`, here or through the appliance.
static enum vesper_answer exchange(struct vesper_cpu* cpu, const struct vesper_shared* shared,
                                   uint64_t before, uint64_t after) {
    const uint64_t address = cpu->physical & ~UINT64_C(7);
    const unsigned index = address % PAGE / sizeof(uint64_t);

    // Announce the write before reading the rules for it.
    __atomic_store_n(&cpu->writing, address / PAGE, __ATOMIC_SEQ_CST);
    const unsigned word = directory_word(shared, address);
    const uint64_t* marks = physical(shared->marks + (uint64_t)(word >> VESPER_LEVEL_BITS) * PAGE);
    const uint64_t mark = __atomic_load_n(&marks[index], __ATOMIC_RELAXED);
    if (word != 0 && !vesper_change_matters(word & VESPER_LEVEL_MASK, index, before, after, mark)) {
        const bool stored =
            __atomic_compare_exchange_n((uint64_t*)physical(address), &before, after, false,
                                        __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
        __atomic_store_n(&cpu->writing, 0, __ATOMIC_RELEASE);
        cpu->writes += stored;
        return stored ? VESPER_STORED : VESPER_RACED;
    }
    __atomic_store_n(&cpu->writing, 0, __ATOMIC_RELEASE);

    // The hypercall succeeds even if nobody listens, so only a written answer counts.
    cpu->answer = VESPER_UNANSWERED;
    if (word != 0) {
        vesper_forward(address, before, after);
    }
    return (enum vesper_answer)cpu->answer;
}

static int filter_store(struct vesper_cpu* cpu, const struct vesper_shared* shared,
                        const struct vesper_site* site, const struct vesper_frame* frame) {
    // A single-stepping guest expects a trap after the instruction, which we would not raise.
    if ((frame->rflags & VESPER_TF) != 0 || !same_bytes(cpu, site) ||
        !vesper_store_fits(&site->store, frame->gpr, cpu->linear)) {
        return VESPER_EXIT_RETRY;
    }
    const uint64_t* slot = physical(cpu->physical & ~UINT64_C(7));
    const uint64_t before = __atomic_load_n(slot, __ATOMIC_RELAXED);
    const struct vesper_effect effect =
        vesper_store_effect(&site->store, frame->gpr, frame->rflags, before, cpu->physical % 8);
    const enum vesper_answer answer = exchange(cpu, shared, before, effect.entry);
    if (answer == VESPER_UNANSWERED) {
        return VESPER_EXIT_RETRY;
    }
    // After a race the instruction runs again, and so comes back here.
    cpu->busy = 0;
    return answer == VESPER_STORED ? edit(cpu, frame->rip + site->length, effect)
                                   : VESPER_EXIT_RETRY;
}

static int filter_hook(struct vesper_cpu* cpu, const struct vesper_shared* shared,
                       const struct vesper_site* site, const struct vesper_frame* frame) {
    const struct vesper_hook_filter* hook = &site->hook;
    const uint64_t root = cpu->guest_cr3 & VESPER_FRAME;
    const bool unwatched = root / PAGE < shared->frame_count && directory_word(shared, root) == 0;
    if (vesper_hook_selects(hook, frame->gpr) && !(hook->watched_space && unwatched)) {
        return VESPER_EXIT_TRAP;
    }
    cpu->hooks++;
    const struct vesper_effect none = {0, frame->rflags, frame->gpr[VESPER_RAX], VESPER_RAX};
    return edit(cpu, frame->rip + site->length, none);
}

// Whatever returns with the #VE still busy is left to the appliance: the instruction runs again,
// and this time its fault is an ordinary exit.
int vesper_filter(struct vesper_cpu* cpu, const struct vesper_shared* shared) {
    struct vesper_frame copy;
    const struct vesper_frame* frame = guest_frame(cpu, &copy);
    if (!frame) {
        return VESPER_EXIT_TRAP;
    }
    const struct vesper_site* site = frame->cs % 4 == 0 ? find_site(shared, frame->rip) : NULL;
    if (site && site->kind == VESPER_SITE_HOOK) {
        return filter_hook(cpu, shared, site, frame);
    }
    const uint64_t fault = cpu->qualification & (FAULT_WRITE | FAULT_HAS_LINEAR | FAULT_ON_OPERAND);
    if (cpu->busy == 0) {
        return VESPER_EXIT_RETRY;
    }
    if (fault == (FAULT_WRITE | FAULT_HAS_LINEAR)) {
        if (vesper_finish_walk(cpu->guest_cr3, cpu->linear, cpu->physical, watched_table, shared)) {
            cpu->walks++;
            cpu->busy = 0;
        }
    } else if (site && fault == (FAULT_WRITE | FAULT_HAS_LINEAR | FAULT_ON_OPERAND)) {
        return filter_store(cpu, shared, site, frame);
    }
    return VESPER_EXIT_RETRY;
}
