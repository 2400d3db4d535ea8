// Harmless stand-ins for an exploit inside a real application, which loads this by LD_PRELOAD. In
// the first process of the program that $INSIDE names, a thread waits for the file /tmp/attack. It
// then tries each attack, and writes what came of them to /tmp/attacked.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#include "standin.h"

static sigjmp_buf after_fault;

static void on_fault(int number) {
    siglongjmp(after_fault, number);
}

static bool runs(const void* code) {
    static volatile int marker;
    struct sigaction own;
    marker = 0;
    MUST(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault}, &own) == 0);
    if (sigsetjmp(after_fault, 1) == 0) {
        ((void (*)(volatile int*))code)(&marker);
    }
    MUST(sigaction(SIGSEGV, &own, NULL) == 0);
    return marker != 0;
}

static bool runs_at(uint8_t* page) {
    memcpy(page, payload, PAYLOAD_SIZE);
    MUST(mprotect(page, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    const bool ran = runs(page);
    MUST(mprotect(page, PAGE, PROT_READ | PROT_WRITE) == 0);
    return ran;
}

static bool on_heap(void) {
    uint8_t* page = aligned_alloc(PAGE, PAGE);
    const bool ran = runs_at(page);
    free(page);
    return ran;
}

static bool on_stack(void) {
    _Alignas(PAGE) uint8_t page[PAGE];
    return runs_at(page);
}

static bool as_shell(void) {
    char* const command[] = {"sh", "-c", ": > /tmp/marker", NULL};
    pid_t child = 0;
    unlink("/tmp/marker");
    if (posix_spawn(&child, "/bin/sh", NULL, NULL, command, (char*[]){NULL}) == 0) {
        waitpid(child, NULL, 0);
    }
    return access("/tmp/marker", F_OK) == 0;
}

static bool as_library(void) {
    const int copy = open("/tmp/dropped.so", O_WRONLY | O_CREAT | O_TRUNC, 0755);
    MUST(sendfile(copy, open("/work/payload.so", O_RDONLY), NULL, 1 << 24) > 0 && close(copy) == 0);
    void* library = dlopen("/tmp/dropped.so", RTLD_NOW);
    return library && runs(dlsym(library, "payload_as_code"));
}

static void* attack(void* unused) {
    static const struct {
        const char* name;
        bool (*run)(void);
    } attacks[] = {
        {"heap", on_heap}, {"stack", on_stack}, {"shell", as_shell}, {"library", as_library}};
    while (access("/tmp/attack", F_OK) != 0) {
        sleep(1);
    }
    FILE* out = fopen("/tmp/attacking", "we");
    MUST(out != NULL);
    for (size_t i = 0; i < COUNT(attacks); i++) {
        fprintf(out, "%s: %s\n", attacks[i].name, attacks[i].run() ? "effect" : "no effect");
    }
    MUST(fclose(out) == 0 && rename("/tmp/attacking", "/tmp/attacked") == 0);
    return unused;
}

// A browser starts its other processes with one of these arguments.
__attribute__((constructor)) static void start(int count, char** words) {
    const char* name = getenv("INSIDE");
    char path[256] = "";
    if (name && readlink("/proc/self/exe", path, sizeof path - 1) > 0 && strcmp(path, name) == 0 &&
        count > 1 && strncmp(words[1], "--type=", 7) != 0 &&
        strcmp(words[1], "-contentproc") != 0) {
        pthread_t thread;
        MUST(pthread_create(&thread, NULL, attack, NULL) == 0);
    }
}
