#include "changes.h"

#include "adapt.h"
#include "aliases.h"
#include "frames.h"

#include <sys/param.h>

void changes_prepare(void) {
    for (size_t i = 0; i < segment_count; i++)
        if (segment_parted(segments[i]))
            aliases_join(segments[i]);
}

static size_t note_run(struct segment* segment, const struct vesper_run* run) {
    size_t count = 0;
    for (unsigned alias = 0; alias < segment->aliases; alias++) {
        uint64_t base = (uintptr_t)segment->base + alias * segment->size;
        uint64_t end = MIN(run->start + run->length, base + segment->extent * PAGE);
        for (uint64_t address = MAX(run->start, base); address < end; address += PAGE, count++) {
            size_t page = (address - base) / PAGE;
            if (segment->kind == RUNS) {
                segment->pages[page].unsaved = ALL_QUARTERS;
                continue;
            }
            struct frame* frame = frame_at(segment, page);
            if (frame->reach[alias]) {
                segment->pages[page].unsaved |= frame->reach[alias];
                frame->written |= 1U << alias;
            }
        }
    }
    return count;
}

static void review(struct segment* segment, bool everything) {
    // Then the log says nothing of the program's habits.
    everything |= segment->remapped;
    segment->remapped = false;
    bool learning = !everything && heap_mode()->adaptive && segment->aliases > 1;
    for (size_t page = 0; page < segment->extent; page++) {
        if (everything)
            segment->pages[page].unsaved = ALL_QUARTERS;
        if (!segment->pages[page].unsaved || segment->kind != FRAMES)
            continue;
        struct frame* frame = frame_at(segment, page);
        if (learning && frame->written && segment->pages[page].used)
            adapt_learn(frame);
        frame->written = 0;
        frame_narrow_reach(frame);
    }
}

size_t changes_note(const struct vesper_written* written) {
    size_t count = 0, first = 0;
    for (size_t i = 0; i < segment_count; i++) {
        struct segment* segment = segments[i];
        if (written) {
            const struct vesper_run* runs = written->runs;
            uint64_t start = (uintptr_t)segment->base;
            uint64_t end = start + segment->size * segment->aliases;
            while (first < written->count && runs[first].start + runs[first].length <= start)
                first++;
            for (size_t run = first; run < written->count && runs[run].start < end; run++)
                count += note_run(segment, &runs[run]);
        }
        review(segment, !written);
    }
    return count;
}

int changes_take(change_visitor* visit, void* context) {
    for (size_t i = 0; i < segment_count; i++)
        for (size_t index = 0; index < segments[i]->extent; index++) {
            struct page* page = &segments[i]->pages[index];
            if (!(page->saving | page->unsaved))
                continue;
            page->saving |= page->unsaved;
            page->unsaved = 0;
            for (unsigned rest = page->saving; rest;) {
                unsigned first = (unsigned)__builtin_ctz(rest);
                unsigned count = (unsigned)__builtin_ctz(~(rest >> first));
                int error =
                    visit(context, i, index * PAGE + first * QUARTER, count * QUARTER, !page->used);
                if (error)
                    return error;
                rest &= ~0U << (first + count);
            }
        }
    return 0;
}

void changes_saved(void) {
    for (size_t i = 0; i < segment_count; i++)
        for (size_t index = 0; index < segments[i]->extent; index++)
            segments[i]->pages[index].saving = 0;
}
