#include "runs.h"

#include <string.h>
#include <sys/param.h>

// Every page has one of these, which is INSIDE unless the page is the first of a run. The last page
// of a run has its length too, so that the next run can find its start.
struct run {
    struct node node;
    struct segment* segment;
    size_t pages;
    enum { INSIDE, FREE, LIVE } state;
    bool has_memory;
};

enum { EXACT_BINS = 64, BINS = EXACT_BINS + 32, IDLE_PAGES_KEPT = 4096, MOST_TRIES = 16 };
#define LARGEST ((size_t)1 << 46)

static struct node* bins[BINS];
static size_t idle_pages, live_pages;

static unsigned bin_of(size_t pages) {
    return pages < EXACT_BINS ? (unsigned)pages
                              : EXACT_BINS + (unsigned)(63 - __builtin_clzll(pages / EXACT_BINS));
}

static size_t first_page(const struct run* run) {
    return (size_t)(run - (struct run*)run->segment->records);
}

static char* address_of(const struct run* run) {
    return run->segment->base + first_page(run) * PAGE;
}

static void set_length(struct run* run, size_t pages) {
    run->pages = run[pages - 1].pages = pages;
}

static struct run* free_run_after(struct run* run) {
    bool last = first_page(run) + run->pages == run->segment->size / PAGE;
    return !last && run[run->pages].state == FREE ? run + run->pages : NULL;
}

static void shelve(struct run* run) {
    run->state = FREE;
    list_push(&bins[bin_of(run->pages)], &run->node);
}

// Cuts a run that is in no bin after `pages`, and returns the rest.
static struct run* cut(struct run* run, size_t pages) {
    struct run* rest = run + pages;
    rest->segment = run->segment;
    rest->has_memory = run->has_memory;
    set_length(rest, run->pages - pages);
    set_length(run, pages);
    return rest;
}

static void absorb(struct run* run, struct run* next) {
    next->state = INSIDE;
    run->has_memory |= next->has_memory;
    set_length(run, run->pages + next->pages);
}

static struct run* take_free(size_t pages) {
    for (unsigned bin = bin_of(pages); bin < BINS; bin++) {
        struct node* node = bins[bin];
        for (unsigned tries = 0; node && tries < MOST_TRIES; node = node->next, tries++)
            if (((struct run*)node)->pages >= pages) {
                list_remove(node);
                return (struct run*)node;
            }
    }
    return NULL;
}

static struct run* take_new(size_t pages, enum run_use use) {
    // Room to grow keeps a series of reallocs from copying a quadratic amount.
    size_t size = pages * PAGE, wanted = use == GROWING ? size + size / 2 : size;
    struct segment* segment = segment_create(RUNS, size, wanted, sizeof(struct run));
    if (!segment)
        return NULL;
    struct run* run = segment->records;
    run->segment = segment;
    set_length(run, segment->size / PAGE);
    return run;
}

// Makes a run that is in no bin live, with `pages` of which the first `had` were live already.
static void occupy(struct run* run, size_t had, size_t pages, enum run_use use) {
    if (run->pages > pages)
        shelve(cut(run, pages));
    run->state = LIVE;
    run->has_memory = true;
    struct segment* segment = run->segment;
    size_t first = first_page(run);
    for (size_t page = first + had; page < first + pages; page++) {
        if (segment->pages[page].used) {
            idle_pages -= idle_pages > 0;
            if (use == ZEROED)
                memset(segment->base + page * PAGE, 0, PAGE);
        }
        segment->pages[page].used = true;
    }
    segment->extent = MAX(segment->extent, first + pages);
    live_pages += pages - had;
}

void* runs_allocate(size_t size, size_t alignment, enum run_use use) {
    if (size > LARGEST || alignment > LARGEST)
        return NULL;
    alignment = MAX(alignment, PAGE);
    size_t pages = round_up(MAX(size, 1), PAGE) / PAGE, padded = pages + alignment / PAGE - 1;
    struct run* run = take_free(padded);
    if (!run && !(run = take_new(padded, use))) {
        runs_release();
        if (!(run = take_new(padded, use)))
            return NULL;
    }
    size_t skip = -(uintptr_t)address_of(run) % alignment / PAGE;
    if (skip) {
        struct run* aligned = cut(run, skip);
        shelve(run);
        run = aligned;
    }
    occupy(run, 0, pages, use);
    return address_of(run);
}

static struct run* live_run(const struct segment* segment, const void* address) {
    size_t offset = (size_t)((const char*)address - segment->base);
    struct run* run = (struct run*)segment->records + offset / PAGE;
    return offset % PAGE == 0 && run->state == LIVE ? run : NULL;
}

size_t runs_size(const struct segment* segment, const void* address) {
    const struct run* run = live_run(segment, address);
    return run ? run->pages * PAGE : 0;
}

void runs_release(void) {
    idle_pages = 0;
    for (unsigned bin = 0; bin < BINS; bin++)
        for (struct node *node = bins[bin], *next; node; node = next) {
            next = node->next;
            struct run* run = (struct run*)node;
            if (run->pages == run->segment->size / PAGE) {
                list_remove(node);
                segment_destroy(run->segment);
            } else if (run->has_memory) {
                run->has_memory = false;
                segment_release(run->segment, first_page(run), run->pages);
            }
        }
}

static void vacate(struct run* run) {
    live_pages -= run->pages;
    idle_pages += run->pages;
    struct run* next = free_run_after(run);
    if (next) {
        list_remove(&next->node);
        absorb(run, next);
    }
    struct run* previous = first_page(run) ? run - run[-1].pages : NULL;
    if (previous && previous->state == FREE) {
        list_remove(&previous->node);
        absorb(previous, run);
        run = previous;
    }
    shelve(run);
    if (idle_pages > IDLE_PAGES_KEPT + live_pages / 4)
        runs_release();
}

bool runs_resize(struct segment* segment, const void* address, size_t size) {
    if (size > LARGEST)
        return false;
    struct run* run = live_run(segment, address);
    size_t had = run->pages, pages = round_up(size, PAGE) / PAGE;
    if (pages < had)
        vacate(cut(run, pages));
    if (pages <= had)
        return true;
    struct run* next = free_run_after(run);
    if (!next || had + next->pages < pages)
        return false;
    list_remove(&next->node);
    absorb(run, next);
    occupy(run, had, pages, ANY_BYTES);
    return true;
}

bool runs_free(struct segment* segment, const void* address) {
    struct run* run = live_run(segment, address);
    if (run)
        vacate(run);
    return run;
}
