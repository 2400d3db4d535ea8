// Programs that exercise libvesper-heap. They run natively with a fake log, and in the lab with the
// real one.
#ifndef TESTS_HEAP_CHECK_H
#define TESTS_HEAP_CHECK_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE ((size_t)4096)
#define COUNT(array) (sizeof(array) / sizeof *(array))

static inline _Noreturn void failed(const char* file, int line, const char* text) {
    char message[512];
    snprintf(message, sizeof message, "%s:%d: %s (errno %d)\n", file, line, text, errno);
    _exit(write(STDERR_FILENO, message, strlen(message)) > 0 ? 1 : 2);
}

#define CHECK(condition) ((condition) ? (void)0 : failed(__FILE__, __LINE__, #condition))

static inline uint32_t next_random(uint64_t* state) {
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return (uint32_t)(*state >> 33);
}

static inline size_t number(const char* text) {
    return strtoul(text, NULL, 10);
}

static inline bool all_are(const void* bytes, int value, size_t size) {
    const unsigned char* first = bytes;
    return !size || (*first == (unsigned char)value && memcmp(first, first + 1, size - 1) == 0);
}

static inline int status_of(pid_t child) {
    int status = 0;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    return status;
}

struct test_case {
    const char* name;
    void (*run)(void);
};

static inline int run_case(const struct test_case* cases, size_t count, const char* name) {
    for (size_t i = 0; name && i < count; i++)
        if (strcmp(cases[i].name, name) == 0) {
            cases[i].run();
            return puts("passed") < 0;
        }
    return 2;
}

#endif
