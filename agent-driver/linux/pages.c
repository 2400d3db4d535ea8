#include "pages.h"

#include <linux/slab.h>

static int compare(const void* start, const struct rb_node* node) {
    const unsigned long other = rb_entry(node, struct block, node)->start;
    return (*(const unsigned long*)start > other) - (*(const unsigned long*)start < other);
}

static bool is_before(struct rb_node* node, const struct rb_node* other) {
    return compare(&block_of(node)->start, other) < 0;
}

struct block* block_at(struct rb_root* blocks, unsigned long address) {
    const unsigned long start = address & PMD_MASK;
    struct block* block = block_of(rb_find(&start, blocks, compare));
    if (!block && (block = kzalloc(sizeof *block, GFP_KERNEL_ACCOUNT))) {
        block->start = start;
        rb_add(&block->node, blocks, is_before);
    }
    return block;
}

void free_blocks(struct rb_root* blocks) {
    struct block* block;
    struct block* next;
    rbtree_postorder_for_each_entry_safe(block, next, blocks, node) {
        kfree(block);
    }
    *blocks = RB_ROOT;
}

int add_run(struct runs* runs, unsigned long start, unsigned long length) {
    struct run* last = runs->count > 0 ? &runs->all[runs->count - 1] : NULL;
    if (last && last->start + last->length == start) {
        last->length += length;
        return 0;
    }
    if (runs->count == runs->room) {
        const size_t room = max_t(size_t, 2 * runs->room, 64);
        struct run* all = kvmalloc_array(room, sizeof *all, GFP_KERNEL_ACCOUNT);
        if (!all) {
            return -ENOMEM;
        }
        memcpy(all, runs->all, runs->count * sizeof *all);
        kvfree(runs->all);
        runs->all = all;
        runs->room = room;
    }
    runs->all[runs->count++] = (struct run){start, length};
    return 0;
}

int take_written(struct rb_root* blocks, struct runs* runs) {
    int error = 0;
    for (struct block *block = block_of(rb_first(blocks)), *next; block; block = next) {
        next = block_of(rb_next(&block->node));
        unsigned first;
        unsigned end;
        for_each_set_bitrange(first, end, block->written, PTRS_PER_PTE) {
            const unsigned long start = block->start | first << PAGE_SHIFT;
            error = error ?: add_run(runs, start, (end - first) << PAGE_SHIFT);
        }
        bitmap_zero(block->written, PTRS_PER_PTE);
        bitmap_zero(block->fresh, PTRS_PER_PTE);
        if (bitmap_empty(block->pinned, PTRS_PER_PTE)) {
            rb_erase(&block->node, blocks);
            kfree(block);
        }
    }
    return error;
}

void free_runs(struct runs* runs) {
    kvfree(runs->all);
    *runs = (struct runs){};
}
