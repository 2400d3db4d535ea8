// The allocator. Small objects are in frames with several virtual aliases, and large ones in runs
// of ordinary pages. All bookkeeping is outside the heap, so only the program and calloc and
// realloc write to it, and always through the address that the object was given.
//
// This header has what every part uses. None of it allocates.
#ifndef VESPER_HEAP_BASE_H
#define VESPER_HEAP_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
// The other models may call malloc on a thread's first access.
#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))

#define PAGE ((size_t)4096)
#define QUARTER ((size_t)1024)
enum { QUARTERS = 4, ALL_QUARTERS = 0xf };

struct mode {
    unsigned aliases;
    bool adaptive;
};

// From VESPER_HEAP. A bad value ends the program.
const struct mode* heap_mode(void);

// Prints a line on standard error.
__attribute__((format(printf, 2, 3))) void say(int descriptor, const char* format, ...);
_Noreturn void bad_setting(const char* name, const char* value, const char* expected);
_Noreturn void die(const char* why);

// Private zeroed pages, or null.
void* map_pages(size_t size);

// Unlike close, it is not a cancellation point, which malloc and fork must not be.
void close_quietly(int descriptor);

static inline size_t round_up(size_t value, size_t unit) {
    return (value + unit - 1) / unit * unit;
}

// A member of a list whose head is a pointer. It comes first in whatever is listed.
struct node {
    struct node* next;
    struct node** link;
};

static inline void list_push(struct node** head, struct node* node) {
    *node = (struct node){*head, head};
    if (*head)
        (*head)->link = &node->next;
    *head = node;
}

static inline void list_remove(struct node* node) {
    *node->link = node->next;
    if (node->next)
        node->next->link = node->link;
}

#endif
