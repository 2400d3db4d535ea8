#include "pages.h"

#include <linux/slab.h>

struct block* block_at(struct xarray* blocks, unsigned long address) {
    struct block* block = xa_load(blocks, address >> PMD_SHIFT);
    if (block) {
        return block;
    }
    block = kzalloc(sizeof *block, GFP_KERNEL_ACCOUNT);
    if (block && xa_insert(blocks, address >> PMD_SHIFT, block, GFP_KERNEL_ACCOUNT) != 0) {
        kfree(block);
        return NULL;
    }
    return block;
}

void free_blocks(struct xarray* blocks) {
    unsigned long index;
    struct block* block;
    xa_for_each(blocks, index, block) {
        kfree(block);
    }
    xa_destroy(blocks);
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

int take_written(struct xarray* blocks, struct runs* runs) {
    unsigned long index;
    struct block* block;
    int error = 0;
    xa_for_each(blocks, index, block) {
        unsigned first;
        unsigned end;
        for_each_set_bitrange(first, end, block->written, PTRS_PER_PTE) {
            const unsigned long start = index << PMD_SHIFT | first << PAGE_SHIFT;
            error = error ?: add_run(runs, start, (end - first) << PAGE_SHIFT);
        }
        bitmap_zero(block->written, PTRS_PER_PTE);
        bitmap_zero(block->fresh, PTRS_PER_PTE);
        if (bitmap_empty(block->pinned, PTRS_PER_PTE)) {
            kfree(xa_erase(blocks, index));
        }
    }
    return error;
}

void free_runs(struct runs* runs) {
    kvfree(runs->all);
    *runs = (struct runs){};
}
