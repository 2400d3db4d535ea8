// A set of a process's pages, in order, that costs in proportion to what is in it.
#ifndef PAGES_H
#define PAGES_H

#include <linux/mm.h>
#include <linux/rbtree.h>

// The pages under one leaf table.
struct block {
    struct rb_node node;
    unsigned long start;
    DECLARE_BITMAP(written, PTRS_PER_PTE);
    DECLARE_BITMAP(fresh, PTRS_PER_PTE);
    // These can be written with no trace in the tables. They stay, from one collection to the next.
    DECLARE_BITMAP(pinned, PTRS_PER_PTE);
};

struct run {
    u64 start;
    u64 length;
};

struct runs {
    struct run* all;
    size_t count;
    size_t room;
};

// Made if it is not there. Null if there is no memory.
struct block* block_at(struct rb_root* blocks, unsigned long address);
void free_blocks(struct rb_root* blocks);

static inline struct block* block_of(struct rb_node* node) {
    return rb_entry_safe(node, struct block, node);
}

// Each returns 0 or -ENOMEM. Runs must be added in order.
int add_run(struct runs* runs, unsigned long start, unsigned long length);
// Moves the written pages of every block into runs.
int take_written(struct rb_root* blocks, struct runs* runs);
void free_runs(struct runs* runs);

#endif
