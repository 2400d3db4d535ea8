#include "base.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

const struct mode* heap_mode(void) {
    static const struct {
        const char* name;
        struct mode mode;
    } modes[] = {
        {"adaptive", {4, true}}, {"pages", {1, false}}, {"1", {1, false}},
        {"2", {2, false}},       {"4", {4, false}},
    };
    static const struct mode* chosen;
    if (chosen)
        return chosen;
    const char* value = secure_getenv("VESPER_HEAP");
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++)
        if (!value || !*value || strcmp(value, modes[i].name) == 0)
            return chosen = &modes[i].mode;
    bad_setting("VESPER_HEAP", value, "pages, 2, 4 or adaptive");
}

void say(int descriptor, const char* format, ...) {
    char line[512] = "vesper-heap: ";
    size_t length = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, sizeof line - length, format, arguments);
    va_end(arguments);
    length = strlen(line);
    line[length] = '\n';
    syscall(SYS_write, descriptor, line, length + 1);
}

void bad_setting(const char* name, const char* value, const char* expected) {
    say(STDERR_FILENO, "%s is \"%.200s\"; it must be %s", name, value, expected);
    _exit(2);
}

void die(const char* why) {
    say(STDERR_FILENO, "%s", why);
    abort();
}

void* map_pages(size_t size) {
    void* pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void close_quietly(int descriptor) {
    syscall(SYS_close, descriptor);
}
