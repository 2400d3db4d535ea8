#include "log.h"

#include <linux/sched/mm.h>

#include "vesper/hello.h"
#include "vesper/track.h"

static int call_appliance(struct log* log, unsigned long call) {
    const unsigned long block = __pa(log->words) + log->order;
    const unsigned long table = __pa(log->mm->pgd);
    unsigned long result = VESPER_HYPERCALL;
    unsigned long request = VESPER_HYPERCALL_REQUEST;
    unsigned long none = 0;
    register unsigned long answer asm("r8") = VESPER_CALL_MAGIC;
    register unsigned long what asm("r9") = call;
    register unsigned long where asm("r10") = block;
    register unsigned long root asm("r11") = table;
    asm volatile("vmcall"
                 : "+a"(result), "+D"(request), "+S"(none), "+r"(answer), "+r"(where)
                 : "r"(what), "r"(root)
                 : "rdx", "memory");
    switch (answer) {
    case VESPER_CALL_DONE:
        return 0;
    case VESPER_CALL_REFUSED:
        return -EPERM;
    case VESPER_CALL_BUSY:
        return -EBUSY;
    case VESPER_CALL_TOO_BIG:
        return -E2BIG;
    default:
        return -ENODEV;
    }
}

// A vesperd that has lost the log never takes it up again unasked. So if it keeps it now, it has
// done so all along.
static bool is_kept(struct log* log) {
    const u64 before = READ_ONCE(log->words[VESPER_LOG_PULSE]);
    asm volatile("lock orq %1, %0" : "+m"(log->mm->pgd->pgd) : "r"(0UL) : "memory");
    return READ_ONCE(log->words[VESPER_LOG_PULSE]) != before;
}

// All the entries before it have been written, and all that they tell of has happened.
static u64 settled_head(struct log* log) {
    const u64 head = READ_ONCE(log->words[VESPER_LOG_HEAD]);
    kick_all_cpus_sync();
    return head;
}

static void log_pinned(struct pin_watch* watch, unsigned long start, unsigned long count) {
    struct log* log = container_of(watch, struct log, pins);
    const u64 capacity = VESPER_LOG_CAPACITY(log->order);
    unsigned long flags;
    local_irq_save(flags);
    const u64 first = atomic64_fetch_add(count, (atomic64_t*)&log->words[VESPER_LOG_HEAD]);
    for (unsigned long i = 0; i < count && count <= capacity; i++) {
        log->words[VESPER_LOG_RING + (first + i) % capacity] =
            (start + i * PAGE_SIZE) | VESPER_ENTRY_PINNED | 1;
    }
    local_irq_restore(flags);
}

static unsigned long* set_for(struct block* block, u64 entry) {
    return entry & VESPER_ENTRY_PINNED  ? block->pinned
           : entry & VESPER_ENTRY_FRESH ? block->fresh
                                        : block->written;
}

// Returns false if some of it has been lost.
static bool read_entries(struct log* log, u64 head) {
    const u64 capacity = VESPER_LOG_CAPACITY(log->order);
    const u64* ring = log->words + VESPER_LOG_RING;
    struct block* block = NULL;
    if (head - log->tail > capacity) {
        return false;
    }
    for (u64 left = head - log->tail, at = log->tail % capacity; left > 0; left--) {
        const u64 entry = READ_ONCE(ring[at]);
        const unsigned level = entry & VESPER_ENTRY_LEVEL;
        at = at + 1 == capacity ? 0 : at + 1;
        if (!block || (entry & PMD_MASK) != block->start) {
            block = (entry & PMD_MASK) < TASK_SIZE_MAX ? block_at(&log->blocks, entry) : NULL;
        }
        if (!block || level > 2) {
            return false;
        }
        if (level == 1) {
            __set_bit(pte_index(entry), set_for(block, entry));
        } else {
            bitmap_fill(set_for(block, entry), PTRS_PER_PTE);
        }
    }
    return READ_ONCE(log->words[VESPER_LOG_HEAD]) - log->tail <= capacity;
}

// What was pinned stays known, even if this fails.
static int rearm(struct log* log, bool everything, struct runs* runs) {
    struct runs covered = {};
    if (mmap_read_lock_killable(log->mm)) {
        return -EINTR;
    }
    int error = 0;
    if (everything) {
        error = rearm_everything(&log->batch, &log->blocks, runs);
    } else {
        rearm_blocks(&log->batch, &log->blocks);
    }
    mmap_read_unlock(log->mm);
    error = take_written(&log->blocks, everything ? &covered : runs) ?: error;
    free_runs(&covered);
    return error;
}

int log_collect(struct log* log, bool* everything, struct runs* runs) {
    const unsigned long missed = missed_pins();
    u64 head = settled_head(log);
    *everything = *everything || missed != log->missed_pins || !read_entries(log, head);
    if (!is_kept(log)) {
        *everything = true;
        call_appliance(log, VESPER_CALL_UNTRACK);
        const int error = call_appliance(log, VESPER_CALL_TRACK);
        if (error && error != -ENODEV) {
            return error;
        }
        head = settled_head(log);
    }
    log->tail = head;
    log->missed_pins = missed;
    return rearm(log, *everything, runs);
}

static void release(struct log* log) {
    call_appliance(log, VESPER_CALL_UNTRACK);
    kick_all_cpus_sync();
    free_blocks(&log->blocks);
    free_pages((unsigned long)log->words, log->order);
    mmdrop(log->mm);
    log->mm = NULL;
}

int log_open(struct log* log, struct mm_struct* mm, u64 entries) {
    if (entries > VESPER_LOG_CAPACITY(VESPER_LOG_MAX_ORDER)) {
        return -EINVAL;
    }
    const gfp_t manner = GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN | __GFP_RETRY_MAYFAIL;
    log->order = get_order((entries + VESPER_LOG_RING) * sizeof(u64));
    while (!(log->words = (u64*)__get_free_pages(manner, log->order))) {
        if (log->order-- == 0) {
            return -ENOMEM;
        }
    }
    mmgrab(mm);
    log->mm = mm;
    log->batch.mm = mm;
    log->pins = (struct pin_watch){.mm = mm, .pinned = log_pinned};
    int error = call_appliance(log, VESPER_CALL_TRACK) ?: watch_pins(&log->pins);
    if (error) {
        release(log);
        return error;
    }
    // Whoever was pinning pages before the probes were there has them once we have had this lock.
    error = mmap_write_lock_killable(mm);
    if (!error) {
        mmap_write_unlock(mm);
        bool everything = true;
        struct runs unwanted = {};
        error = log_collect(log, &everything, &unwanted);
        free_runs(&unwanted);
    }
    if (error) {
        log_close(log);
    }
    return error;
}

void log_close(struct log* log) {
    unwatch_pins(&log->pins);
    release(log);
}
