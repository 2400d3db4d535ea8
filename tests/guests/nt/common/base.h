// What the test guest's kernel and its DLLs both need, since neither has a C library.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int64_t i64;
typedef uint32_t Status;
typedef uint64_t Handle;

#define PAGE 4096ull
#define UNUSED __attribute__((unused))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ROUND_UP(value, unit) (((value) + (unit)-1) / (unit) * (unit))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define CONTAINER(pointer, type, member) ((type*)((u8*)(pointer)-offsetof(type, member)))
#define FAILED(status) ((Status)(status) >> 31)
#define TRY(call)                                                                                  \
    do {                                                                                           \
        Status tried = (call);                                                                     \
        if (FAILED(tried))                                                                         \
            return tried;                                                                          \
    } while (0)

typedef struct Link {
    struct Link *next, *previous;
} Link;

typedef struct {
    u16 bytes, capacity;
    u16* text;
} UnicodeString;

static inline void list_init(Link* head) {
    head->next = head->previous = head;
}

static inline void list_append(Link* head, Link* link) {
    *link = (Link){head, head->previous};
    head->previous->next = link;
    head->previous = link;
}

static inline void list_remove(Link* link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
}

#define EACH(type, item, head, member)                                                             \
    for (type* item = CONTAINER((head)->next, type, member); &item->member != (head);              \
         item = CONTAINER(item->member.next, type, member))

void* memcpy(void* to, const void* from, size_t size);
void* memset(void* to, int byte, size_t size);
bool text_equal(const char* a, const char* b);
size_t wide_length(const u16* text);
// Ignores the case of ASCII letters.
bool wide_equal(const u16* a, const u16* b);
// Cuts the result short to fit `capacity` characters, the terminator included.
void wide_append(u16* to, size_t capacity, const u16* text);
const u16* base_name(const u16* path);
UnicodeString counted(const u16* text);
// The program that a command line names: its first word, or what its first quotes hold.
void program_of(const u16* command_line, u16* path, size_t capacity);
