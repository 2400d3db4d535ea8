// A decoded instruction that writes within one page-table entry, and its effect.
// vesperd decodes; it and the agent then carry it out through the same code.
#ifndef VESPER_STORE_H
#define VESPER_STORE_H

#include <stdbool.h>
#include <stdint.h>

enum vesper_operation {
    VESPER_MOV,
    VESPER_XCHG,
    VESPER_CMPXCHG,
    VESPER_AND,
    VESPER_OR,
    VESPER_XOR,
    VESPER_BTS,
    VESPER_BTR,
    VESPER_BTC,
};

enum { VESPER_RAX = 0, VESPER_RSP = 4, VESPER_NO_GPR = 0xff };

enum vesper_flag {
    VESPER_CF = 0x1,
    VESPER_PF = 0x4,
    VESPER_AF = 0x10,
    VESPER_ZF = 0x40,
    VESPER_SF = 0x80,
    VESPER_TF = 0x100,
    VESPER_IF = 0x200,
    VESPER_OF = 0x800,
    VESPER_RF = 0x10000,
    VESPER_STATUS_FLAGS = VESPER_CF | VESPER_PF | VESPER_AF | VESPER_ZF | VESPER_SF | VESPER_OF,
};

struct vesper_store {
    uint8_t operation;
    uint8_t size;         // 1, 2, 4 or 8 bytes.
    uint8_t source;       // A register, or VESPER_NO_GPR for the immediate.
    uint8_t source_shift; // 8 for AH, CH, DH and BH.
    uint8_t base;
    uint8_t index;
    uint8_t scale;
    uint8_t plain; // It is of eight bytes, at its base plus its displacement. Nearly all are.
    int32_t displacement;
    int32_t immediate;
};

struct vesper_effect {
    uint64_t entry;
    uint64_t rflags;
    uint64_t value; // The new content of `gpr`, which is RAX's own if no register changes.
    uint8_t gpr;
};

static inline uint64_t vesper_size_mask(unsigned size) {
    return ~UINT64_C(0) >> (64 - 8 * size);
}

static inline uint64_t vesper_store_source(const struct vesper_store* store, const uint64_t* gpr) {
    return store->source == VESPER_NO_GPR ? (uint64_t)(int64_t)store->immediate
                                          : gpr[store->source] >> store->source_shift;
}

static inline uint64_t vesper_store_address(const struct vesper_store* store, const uint64_t* gpr) {
    uint64_t address = (uint64_t)(int64_t)store->displacement;
    if (store->base != VESPER_NO_GPR) {
        address += gpr[store->base];
    }
    if (store->index != VESPER_NO_GPR) {
        address += gpr[store->index] * store->scale;
    }
    if (store->operation >= VESPER_BTS && store->source != VESPER_NO_GPR) {
        // A bit number in a register is signed, and reaches beyond the operand.
        const unsigned spare = 64 - 8U * store->size;
        const int64_t bit = (int64_t)(gpr[store->source] << spare) >> spare;
        address += (uint64_t)(bit >> 3) & ~(uint64_t)(store->size - 1);
    }
    return address;
}

// Whether the store is the access that faulted, and stays within one entry.
static inline bool vesper_store_fits(const struct vesper_store* store, const uint64_t* gpr,
                                     uint64_t linear) {
    if (store->plain) {
        return gpr[store->base] + (uint64_t)(int64_t)store->displacement == linear &&
               linear % 8 == 0;
    }
    return vesper_store_address(store, gpr) == linear && linear % 8 + store->size <= 8;
}

static inline uint64_t vesper_result_flags(uint64_t result, unsigned size) {
    return (result == 0 ? VESPER_ZF : 0) | ((result >> (8 * size - 1)) != 0 ? VESPER_SF : 0) |
           (__builtin_parity((uint8_t)result) != 0 ? 0 : VESPER_PF);
}

static inline uint64_t vesper_compare_flags(uint64_t left, uint64_t right, unsigned size) {
    const uint64_t result = (left - right) & vesper_size_mask(size);
    const bool overflow = (((left ^ right) & (left ^ result)) >> (8 * size - 1)) != 0;
    return vesper_result_flags(result, size) | (left < right ? VESPER_CF : 0) |
           ((left ^ right ^ result) & VESPER_AF) | (overflow ? VESPER_OF : 0);
}

// Writing 32 bits clears the rest of a register; writing fewer keeps it.
static inline uint64_t vesper_merge(uint64_t gpr, uint64_t value, unsigned size, unsigned shift) {
    return size >= 4 ? value : (gpr & ~(vesper_size_mask(size) << shift)) | value << shift;
}

__attribute__((always_inline)) static inline struct vesper_effect
vesper_sized_effect(const struct vesper_store* store, const uint64_t* gpr, uint64_t rflags,
                    uint64_t entry, unsigned offset, unsigned size) {
    const uint64_t mask = vesper_size_mask(size);
    const uint64_t source = vesper_store_source(store, gpr) & mask;
    const uint64_t before = (entry >> 8 * offset) & mask;
    const uint64_t other_flags = rflags & ~(uint64_t)VESPER_STATUS_FLAGS;
    struct vesper_effect effect = {0, rflags, gpr[VESPER_RAX], VESPER_RAX};
    uint64_t after = source;

    if (store->operation == VESPER_XCHG) {
        effect.gpr = store->source;
        effect.value = vesper_merge(gpr[store->source], before, size, store->source_shift);
    } else if (store->operation == VESPER_CMPXCHG) {
        const uint64_t expected = gpr[VESPER_RAX] & mask;
        effect.rflags = other_flags | vesper_compare_flags(expected, before, size);
        if (expected != before) {
            after = before;
            effect.value = vesper_merge(gpr[VESPER_RAX], before, size, 0);
        }
    } else if (store->operation >= VESPER_BTS) {
        const uint64_t bit = UINT64_C(1) << (source & (8 * size - 1));
        after = store->operation == VESPER_BTS   ? before | bit
                : store->operation == VESPER_BTR ? before & ~bit
                                                 : before ^ bit;
        effect.rflags = (rflags & ~(uint64_t)VESPER_CF) | ((before & bit) != 0 ? VESPER_CF : 0);
    } else if (store->operation != VESPER_MOV) {
        after = store->operation == VESPER_AND  ? before & source
                : store->operation == VESPER_OR ? before | source
                                                : before ^ source;
        effect.rflags = other_flags | vesper_result_flags(after, size);
    }
    effect.entry = (entry & ~(mask << 8 * offset)) | after << 8 * offset;
    effect.rflags &= ~(uint64_t)VESPER_RF;
    return effect;
}

// What the store would do to an entry that holds `entry`, at byte `offset` of it. For a plain
// store, the compiler drops the shifting and masking.
__attribute__((always_inline)) static inline struct vesper_effect
vesper_store_effect(const struct vesper_store* store, const uint64_t* gpr, uint64_t rflags,
                    uint64_t entry, unsigned offset) {
    return store->plain ? vesper_sized_effect(store, gpr, rflags, entry, 0, 8)
                        : vesper_sized_effect(store, gpr, rflags, entry, offset, store->size);
}

#endif
