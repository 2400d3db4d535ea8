// Every way that a program has of loading code. Each takes the path of a copy of payload.so.
#include "standin.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

enum { RX = PROT_READ | PROT_EXEC };

static void by_dlopen(void) {
    void* library = dlopen(arguments[0], RTLD_NOW);
    library ? run_payload(dlsym(library, "payload_as_code")) : report(false);
}

static void* map_code(int protection) {
    const long offset = file_offset(load("/work/payload.so", "payload_as_code"));
    const int file = open(arguments[0], O_RDONLY);
    MUST(file >= 0);
    return mmap(NULL, PAGE, protection, MAP_PRIVATE, file, offset);
}

static void run_unless_refused(const void* code, bool refused) {
    MUST(!refused || errno == EPERM);
    refused ? report(false) : run_payload(code);
}

static void by_mmap(void) {
    const void* code = map_code(RX);
    run_unless_refused(code, code == MAP_FAILED);
}

static void by_mprotect(void) {
    void* code = map_code(PROT_READ);
    MUST(code != MAP_FAILED);
    run_unless_refused(code, mprotect(code, PAGE, RX) != 0);
}

// The loader has been asked for it in LD_PRELOAD.
static void preloaded(void) {
    report(dlopen(arguments[0], RTLD_NOW | RTLD_NOLOAD) != NULL);
}

// Before and after something else happens.
static void again(void) {
    by_dlopen();
    wait_at("THEN_WAIT_AT");
    by_dlopen();
}

const struct route library_routes[] = {
    {"dlopen", by_dlopen},    {"mmap", by_mmap}, {"mprotect", by_mprotect},
    {"preloaded", preloaded}, {"again", again},  {NULL, NULL},
};
