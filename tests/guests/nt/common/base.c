#include "base.h"

void* memcpy(void* to, const void* from, size_t size) {
    void* cursor = to;
    __asm__ volatile("rep movsb" : "+D"(cursor), "+S"(from), "+c"(size) : : "memory");
    return to;
}

void* memset(void* to, int byte, size_t size) {
    void* cursor = to;
    __asm__ volatile("rep stosb" : "+D"(cursor), "+c"(size) : "a"(byte) : "memory");
    return to;
}

bool text_equal(const char* a, const char* b) {
    while (*a && *a == *b)
        a++, b++;
    return *a == *b;
}

size_t wide_length(const u16* text) {
    size_t length = 0;
    while (text[length])
        length++;
    return length;
}

static u16 folded(u16 letter) {
    return letter >= 'A' && letter <= 'Z' ? letter + 32 : letter;
}

bool wide_equal(const u16* a, const u16* b) {
    while (*a && folded(*a) == folded(*b))
        a++, b++;
    return *a == *b;
}

void wide_append(u16* to, size_t capacity, const u16* text) {
    size_t length = wide_length(to);
    while (*text && length + 1 < capacity)
        to[length++] = *text++;
    to[length] = 0;
}

const u16* base_name(const u16* path) {
    const u16* name = path;
    for (; *path; path++)
        if (*path == '\\')
            name = path + 1;
    return name;
}

UnicodeString counted(const u16* text) {
    u16 bytes = 2 * wide_length(text);
    return (UnicodeString){bytes, bytes + 2, (u16*)text};
}

void program_of(const u16* command_line, u16* path, size_t capacity) {
    u16 end = *command_line == '"' ? *command_line++ : ' ';
    while (*command_line && *command_line != end && --capacity)
        *path++ = *command_line++;
    *path = 0;
}
