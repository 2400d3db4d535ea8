#include "frames.h"

#include <string.h>
#include <sys/param.h>

#define CLASS(size, parts)                                                                         \
    { size, parts, 4096 / (parts) / (size) }

// Above 128, each is the largest multiple of 16 that fits some number of times in a part.
static const struct size_class {
    uint16_t size;
    uint8_t parts;
    uint8_t slots; // In each part.
} classes[] = {
    CLASS(16, 4),  CLASS(32, 4),  CLASS(48, 4),  CLASS(64, 4),   CLASS(80, 4),   CLASS(96, 4),
    CLASS(112, 4), CLASS(128, 4), CLASS(144, 4), CLASS(160, 4),  CLASS(192, 4),  CLASS(256, 4),
    CLASS(336, 4), CLASS(512, 4), CLASS(672, 2), CLASS(1024, 4), CLASS(1360, 1), CLASS(2048, 2),
};
enum { CLASSES = sizeof classes / sizeof *classes, IDLE_FRAMES_KEPT = 1024 };

static struct node* partial[CLASSES];
static struct node*
    idle[CLASSES]; // By their last size, since their habits are of use only for that.
static struct node* released;
static size_t idle_count, busy_count;
static struct segment* newest;

static unsigned class_of(size_t size) {
    unsigned index = size <= 128 ? (unsigned)(MAX(size, 1) - 1) / 16 : 8;
    while (classes[index].size < size)
        index++;
    return index;
}

static unsigned owner_of(const struct frame* frame, unsigned part, unsigned slot) {
    return (frame->owner[part][0] >> slot & 1) | (frame->owner[part][1] >> slot & 1) << 1;
}

// The quarters that are saved together with a part. With fewer aliases than parts, that is more.
static unsigned quarters_of(const struct frame* frame, unsigned part) {
    unsigned unit = QUARTERS / MIN(frame->parts, frame->segment->aliases);
    return ((1U << unit) - 1) << (part * QUARTERS / frame->parts & ~(unit - 1));
}

static struct frame* unused_frame(unsigned index) {
    for (unsigned i = 0; idle_count && i < CLASSES; i++) {
        struct node* node = idle[(index + i) % CLASSES];
        if (node) {
            list_remove(node);
            idle_count--;
            return (struct frame*)node;
        }
    }
    if (released) {
        struct node* node = released;
        list_remove(node);
        return (struct frame*)node;
    }
    if (!newest || newest->extent == newest->size / PAGE)
        newest = segment_create(FRAMES, PAGE, 0, sizeof(struct frame));
    if (!newest)
        return NULL;
    struct frame* frame = frame_at(newest, newest->extent++);
    frame->segment = newest;
    return frame;
}

static struct frame* frame_with_room(unsigned index) {
    if (partial[index])
        return (struct frame*)partial[index];
    struct frame* frame = unused_frame(index);
    if (!frame)
        return NULL;
    if (frame->size_class != index)
        frame->habits = (struct habits){0};
    frame->size_class = (uint8_t)index;
    frame->parts = classes[index].parts;
    frame->segment->pages[frame_page(frame)].used = true;
    list_push(&partial[index], &frame->node);
    busy_count++;
    return frame;
}

void* frames_allocate(size_t size) {
    unsigned index = class_of(size);
    const struct size_class* class = &classes[index];
    struct frame* frame = frame_with_room(index);
    if (!frame)
        return NULL;
    unsigned part = 0;
    while (frame->live[part] == UINT64_MAX >> (64 - class->slots))
        part++;
    unsigned slot = (unsigned)__builtin_ctzll(~frame->live[part]);
    const struct segment* segment = frame->segment;
    unsigned alias = adapt_leader(&frame->habits, part) * segment->aliases / class->parts;

    uint64_t bit = (uint64_t)1 << slot;
    frame->live[part] |= bit;
    for (unsigned i = 0; i < 2; i++)
        frame->owner[part][i] = (frame->owner[part][i] & ~bit) | (alias >> i & 1 ? bit : 0);
    frame->reach[alias] |= quarters_of(frame, part);
    if (++frame->count == class->parts * class->slots)
        list_remove(&frame->node);
    return segment->base + alias * segment->size + frame_page(frame) * PAGE +
           part * PAGE / class->parts + (size_t)slot * class->size;
}

struct place {
    struct frame* frame;
    unsigned part, slot;
};

static bool locate(const struct segment* segment, const void* address, struct place* place) {
    size_t offset = (size_t)((const char*)address - segment->base);
    struct frame* frame = frame_at(segment, offset % segment->size / PAGE);
    if (!frame->count)
        return false;
    unsigned size = classes[frame->size_class].size, part_size = PAGE / frame->parts;
    unsigned part = offset % PAGE / part_size, within = offset % part_size, slot = within / size;
    *place = (struct place){frame, part, slot};
    return within % size == 0 && (frame->live[part] >> slot & 1) &&
           owner_of(frame, part, slot) == offset / segment->size;
}

size_t frames_size(const struct segment* segment, const void* address) {
    struct place place;
    return locate(segment, address, &place) ? classes[place.frame->size_class].size : 0;
}

static bool holds_only_memory(const struct segment* segment, size_t page) {
    return page < segment->extent && segment->pages[page].used && !frame_at(segment, page)->count;
}

static void release_idle(void) {
    for (unsigned index = 0; index < CLASSES; index++)
        while (idle[index]) {
            struct frame* frame = (struct frame*)idle[index];
            list_remove(&frame->node);
            list_push(&released, &frame->node);
        }
    idle_count = 0;
    for (size_t i = 0; i < segment_count; i++) {
        struct segment* segment = segments[i];
        for (size_t page = 0; segment->kind == FRAMES && page < segment->extent; page++) {
            size_t first = page;
            while (holds_only_memory(segment, page))
                page++;
            if (page > first)
                segment_release(segment, first, page - first);
        }
    }
}

bool frames_free(const struct segment* segment, const void* address) {
    struct place place;
    if (!locate(segment, address, &place))
        return false;
    struct frame* frame = place.frame;
    const struct size_class* class = &classes[frame->size_class];
    frame->live[place.part] &= ~((uint64_t)1 << place.slot);
    frame->reach_stale = true;
    if (frame->count-- == class->parts * class->slots)
        list_push(&partial[frame->size_class], &frame->node);
    if (!frame->count) {
        list_remove(&frame->node);
        list_push(&idle[frame->size_class], &frame->node);
        if (++idle_count > IDLE_FRAMES_KEPT + --busy_count / 2)
            release_idle();
    }
    return true;
}

void frame_gather(const struct frame* frame, char* target) {
    const struct segment* segment = frame->segment;
    const char* first_alias = segment->base + frame_page(frame) * PAGE;
    size_t size = classes[frame->size_class].size;
    for (unsigned part = 0; part < frame->parts; part++) {
        uint64_t slots = frame->live[part] & (frame->owner[part][0] | frame->owner[part][1]);
        for (; slots; slots &= slots - 1) {
            unsigned slot = (unsigned)__builtin_ctzll(slots);
            size_t at = part * PAGE / frame->parts + slot * size;
            memcpy(target + at, first_alias + owner_of(frame, part, slot) * segment->size + at,
                   size);
        }
    }
}

void frame_narrow_reach(struct frame* frame) {
    if (!frame->reach_stale)
        return;
    frame->reach_stale = false;
    memset(frame->reach, 0, sizeof frame->reach);
    for (unsigned part = 0; part < frame->parts; part++) {
        const uint64_t* owner = frame->owner[part];
        for (unsigned alias = 0; alias < QUARTERS; alias++)
            if (frame->live[part] & (alias & 1 ? owner[0] : ~owner[0]) &
                (alias & 2 ? owner[1] : ~owner[1]))
                frame->reach[alias] |= quarters_of(frame, part);
    }
}
