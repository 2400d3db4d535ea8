// A dirty log, as the guest's module, the agent and vesperd share it. The module is built
// apart from the other two, so none of this may change.
//
// A log is 2^order pages of the guest's RAM, as 64-bit words. A writer adds one to the head, and
// puts its entry in the ring at the old value, whether or not that has been read. It does so
// *before* the change that it tells of, with interrupts off. So a reader takes the head, interrupts
// every CPU, reads up to there, and has missed something only if the head is by then more than a
// ring ahead.
#ifndef VESPER_TRACK_H
#define VESPER_TRACK_H

#define VESPER_LOG_HEAD 0
// Goes up at each store to the process's root table. While it does, the log is being kept.
#define VESPER_LOG_PULSE 1
#define VESPER_LOG_RING 8
#define VESPER_LOG_MAX_ORDER 10
#define VESPER_LOG_CAPACITY(order) ((512UL << (order)) - VESPER_LOG_RING)

// An entry is a page's address, with the level of its leaf: 1, 2 or 3.
#define VESPER_ENTRY_LEVEL 0x7
#define VESPER_ENTRY_FRESH 0x8   // It has only been mapped, clean, where there was nothing.
#define VESPER_ENTRY_PINNED 0x10 // From the module: the kernel may write it by another address.

// Calls, made as in hello.h. R10 holds the log's physical address plus its order, and R11 the
// physical address of the process's root table. The pages must stay until the second call has
// returned, answered or not, and every CPU has been interrupted since.
#define VESPER_CALL_TRACK 4
#define VESPER_CALL_UNTRACK 5

// Further answers.
#define VESPER_CALL_BUSY 3
#define VESPER_CALL_TOO_BIG 4

#endif
