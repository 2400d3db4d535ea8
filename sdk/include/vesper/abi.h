// The agent's ABI: the tables that vesperd writes for it, and the calls that it makes.
// vesperd installs the agent from its own copy, so the two always agree on this file.
#ifndef VESPER_ABI_H
#define VESPER_ABI_H

// VMFUNC takes these as immediates, because the gate cannot read itself in the guest's view.
#define VESPER_GUEST_VIEW 1
#define VESPER_AGENT_VIEW 2

#define VESPER_VE_VECTOR 20
#define VESPER_CPU_IDS 4096 // The processor number is TSC_AUX modulo this.

// How the gate leaves.
#define VESPER_EXIT_RETRY 0 // Back to the same instruction, with nothing changed.
#define VESPER_EXIT_EDIT 1  // Back, with the edits in the vCPU's page.
#define VESPER_EXIT_TRAP 2  // To vesperd, by a breakpoint.

// Offsets that the gate needs. They are checked against the structures below.
#define VESPER_CPU_GUEST_RSP 40
#define VESPER_CPU_GUEST_CR3 48
#define VESPER_CPU_WRITING 56
#define VESPER_CPU_EDIT 64
#define VESPER_FRAME_RIP 128
#define VESPER_FRAME_CS 136
#define VESPER_FRAME_RFLAGS 144

#ifndef __ASSEMBLER__
#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#include "vesper/paging.h"
#include "vesper/store.h"

// The start of the image. Offsets are from the gate's page, which comes first.
struct vesper_image {
    // Set by vesperd.
    uint64_t cpu_pages;
    uint64_t root;     // The agent's CR3.
    uint64_t no_flush; // Bit 63 if the guest uses PCIDs.
    uint64_t shared;
    uint64_t user_exit;
    uint64_t filter; // An offset in the image as built, and an address once installed.
    // A bit for each processor number. Any other CPU leaves at once, by the trap.
    uint8_t enrolled[VESPER_CPU_IDS / 8];
    // Places in the gate.
    uint32_t entry;
    uint32_t enter_view;  // Start again from here if interrupted on the way in.
    uint32_t enter_space; // From here, the agent's page tables are loaded.
    uint32_t leave_space; // From here, the guest's are.
    uint32_t left_view;   // Carry on from here if interrupted on the way out.
    uint32_t trap;
    uint32_t abort;
    uint32_t nmi;
    uint32_t debug;
};

// What the CPU and the gate push on the guest's stack.
struct vesper_frame {
    uint64_t gpr[16]; // In the order of their x86 numbers. The place of RSP is unused.
    uint64_t rip, cs, rflags, rsp, ss;
};

enum vesper_answer {
    VESPER_UNANSWERED,
    VESPER_STORED,
    VESPER_RACED, // The entry no longer held the old value.
};

// A kernel page that the agent has looked up. It holds for as long as the leaf is unchanged.
struct vesper_translation {
    uint64_t page;
    const uint64_t* slot;
    uint64_t entry;
    const uint8_t* bytes;
};

enum { VESPER_TRANSLATIONS = 32 };

// One page for each vCPU: the CPU's #VE information, the agent's state, and its stack at the top.
struct vesper_cpu {
    uint32_t reason;
    uint32_t busy; // While this is set, faults go to vesperd and not to the agent.
    uint64_t qualification;
    uint64_t linear;
    uint64_t physical;
    uint64_t view;

    uint64_t guest_rsp;
    uint64_t guest_cr3;
    // The frame of the table being written. If vesperd changes that table's rules
    // meanwhile, it makes the write fault.
    uint64_t writing;
    struct {
        uint64_t rip, rflags, gpr, value;
    } edit;
    uint64_t answer;

    uint64_t walks;
    uint64_t writes;
    uint64_t hooks;

    struct vesper_translation translations[VESPER_TRANSLATIONS];
};

enum vesper_site_kind { VESPER_SITE_STORE, VESPER_SITE_HOOK };

// Which root table must be a watched one, for a hook to matter.
enum vesper_hook_space { VESPER_ANY_SPACE, VESPER_OWN_SPACE, VESPER_SPACE_AT_VALUE };

// A kernel hook matters only if both tests pass.
struct vesper_hook_filter {
    uint32_t mask; // If not zero, the value must have one of these bits.
    uint8_t gpr;   // It holds the value.
    uint8_t space;
    uint8_t indirect; // If set, the value is the word at `gpr` plus `offset`.
    uint16_t offset;
};

// Whether the registers alone leave it possible that the hook matters.
static inline bool vesper_hook_selects(const struct vesper_hook_filter* hook, const uint64_t* gpr) {
    return hook->mask == 0 || hook->indirect || (gpr[hook->gpr] & hook->mask) != 0;
}

// What vesperd knows about the instruction at one address.
struct vesper_site {
    uint64_t rip;
    uint8_t bytes[16];
    uint64_t first_word_mask; // Selects the instruction's share of the first eight.
    uint8_t kind;
    uint8_t length; // Of the store, or what is left of the instruction that the hook replaces.
    struct vesper_store store;
    struct vesper_hook_filter hook;
};

enum {
    VESPER_SITE_COUNT = 512,
    VESPER_SITE_PROBES = 8,
    // A directory word holds a table's level, and above that the number of its page of marks.
    VESPER_LEVEL_BITS = 3,
    VESPER_LEVEL_MASK = 7,
    VESPER_TRACKED = 1 << 30, // This bit says that the table's changes go in a dirty log.
};

// Read-only to the agent. All addresses are guest physical, which is also how the agent maps them.
struct vesper_shared {
    uint64_t frame_count;
    uint64_t directory; // One uint32_t for each frame; zero unless it is a watched table.
    uint64_t
        marks; // Pages of 512 marks are numbered from this blank one, for tables that have none.
    uint64_t any_space; // If set, some process matters though its root is not watched.
    // For each 512 frames, a page with a word for each: the first address that a tracked table
    // covers, plus the number of its log.
    uint64_t tracked;
    uint64_t logs[VESPER_LOGS]; // Each as in a call, or zero.
    struct vesper_site sites[VESPER_SITE_COUNT];
};

static inline struct vesper_site vesper_store_site(uint64_t rip, const uint8_t* bytes,
                                                   uint8_t length, struct vesper_store store) {
    const uint64_t mask = vesper_size_mask(length < 8 ? length : 8);
    struct vesper_site site = {rip, {0}, mask, VESPER_SITE_STORE, length, store, {0, 0, 0, 0, 0}};
    for (unsigned i = 0; i < length; i++) {
        site.bytes[i] = bytes[i];
    }
    return site;
}

static inline uint32_t vesper_site_index(uint64_t rip, uint32_t probe) {
    return (uint32_t)((rip ^ (rip >> 9)) + probe) % VESPER_SITE_COUNT;
}

static_assert(offsetof(struct vesper_cpu, guest_rsp) == VESPER_CPU_GUEST_RSP, "gate");
static_assert(offsetof(struct vesper_cpu, guest_cr3) == VESPER_CPU_GUEST_CR3, "gate");
static_assert(offsetof(struct vesper_cpu, writing) == VESPER_CPU_WRITING, "gate");
static_assert(offsetof(struct vesper_cpu, edit) == VESPER_CPU_EDIT, "gate");
static_assert(offsetof(struct vesper_frame, rip) == VESPER_FRAME_RIP, "gate");
static_assert(offsetof(struct vesper_frame, cs) == VESPER_FRAME_CS, "gate");
static_assert(offsetof(struct vesper_frame, rflags) == VESPER_FRAME_RFLAGS, "gate");
#endif

#endif
