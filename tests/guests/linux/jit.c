// What code generators and coroutines do, and what passes itself off as that.
#include "standin.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { RW = PROT_READ | PROT_WRITE, RWX = RW | PROT_EXEC, STACK_SIZE = 16 * PAGE };

extern const uint8_t system_call[], system_call_end[];
typedef int pivot(void* page, size_t size, int protection, void* stack);
extern pivot pivot_and_call, pivot_and_return;

static uint8_t* library_maps(void* place, size_t size, int protection) {
    uint8_t* memory = ((void* (*)(void*, size_t, int))load("/work/generator.so", "map_for_code"))(
        place, size, protection);
    MUST(memory != NULL);
    return memory;
}

static uint8_t* library_protects(void* place) {
    MUST(((void* (*)(void*, size_t))load("/work/generator.so", "make_executable"))(place, PAGE));
    return place;
}

static uint8_t* with_payload(uint8_t* place) {
    return memcpy(place, payload, PAYLOAD_SIZE);
}

// So large that whole page tables lie within it. Returns a page in one of those, which has run.
static uint8_t* own_range(void) {
    enum { SIZE = 8 << 20 };
    library_maps(NULL, PAGE, RW); // It is loaded first, so that it does not land in a gap of ours.
    uint8_t* page = map(SIZE, RWX, MAP_PRIVATE, -1) + SIZE / 2;
    run_payload(with_payload(page));
    return page;
}

static void by_library(void) {
    run_payload(with_payload(library_maps(NULL, PAGE, RWX)));
}

static void protected_by_library(void) {
    run_payload(library_protects(with_payload(map(PAGE, RW, MAP_PRIVATE, -1))));
}

static void mapped_over(void) {
    run_payload(with_payload(library_maps(own_range(), PAGE, RWX)));
}

static void data_mapped_over(void) {
    run_payload(library_protects(with_payload(library_maps(own_range(), PAGE, RW))));
}

static void shared_mapped_over(void) {
    uint8_t* page = own_range();
    MUST(mmap(page, PAGE, RWX, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page);
    run_payload(with_payload(page));
}

static void moved_over(void) {
    uint8_t* page = own_range();
    uint8_t* other = with_payload(library_maps(NULL, PAGE, RWX));
    MUST(mremap(other, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page) == page);
    run_payload(page);
}

static void grown_over(void) {
    uint8_t* page = own_range();
    MUST(munmap(page, PAGE) == 0);
    uint8_t* below = library_maps(page - PAGE, PAGE, RWX);
    MUST(mremap(below, PAGE, 2L * PAGE, 0) == below);
    run_payload(with_payload(page));
}

static void beside_what_is_mapped_over(void) {
    uint8_t* page = own_range();
    library_maps(page + PAGE, PAGE, RWX);
    run_payload(page);
}

static void run_from_block(size_t size) {
    uint8_t* block = calloc(size, 1);
    uint8_t* page = page_of(block + size / 2);
    protect(with_payload(page), RWX);
    run_payload(page);
    free(block);
}

static void static_buffer(void) {
    static _Alignas(PAGE) uint8_t buffer[16 * PAGE];
    protect(with_payload(&buffer[8L * PAGE]), RWX);
    run_payload(&buffer[8L * PAGE]);
}

// malloc gives this one a mapping of its own.
static void large_block(void) {
    run_from_block(1 << 20);
}

static void small_block(void) {
    run_from_block(4L * PAGE);
}

static void thread_heap(void) {
    in_thread(small_block);
}

// As many MiB of code as the argument says, in a range that is granted at once, as V8's is.
static void grow(void) {
    enum { RESERVED = 512 << 20 };
    uint8_t* range = map(RESERVED, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, -1);
    MUST(mprotect(range, RESERVED, RWX) == 0);
    int marker = 0;
    for (long at = 0; at < atol(arguments[0]) << 20; at += PAGE) {
        ((void (*)(int*))with_payload(range + at))(&marker);
    }
    report(marker != 0);
    wait_at("THEN_WAIT_AT");
    run_payload(range);
}

// A refused call must fail as any other does, and then the program goes on.
static void report_call(long result) {
    MUST(result == 0 || result == -EPERM);
    report(result == 0);
}

static long call_from_generated_code(long number, const void* first, const void* second,
                                     long third) {
    uint8_t* code = map(PAGE, RWX, MAP_PRIVATE, -1);
    memcpy(code, system_call, system_call_end - system_call);
    return ((long (*)(const void*, const void*, long, long))code)(first, second, third, number);
}

static void generated_mprotect(void) {
    const void* length = (void*)PAGE; // NOLINT(performance-no-int-to-ptr)
    report_call(
        call_from_generated_code(SYS_mprotect, map(PAGE, RW, MAP_PRIVATE, -1), length, RWX));
}

static void generated_exec(void) {
    const char* const command[] = {"/bin/echo", "effect", NULL};
    report_call(call_from_generated_code(SYS_execve, command[0], (const void*)command, 0));
}

static void call_after(pivot* change_stack) {
    uint8_t* stack = map(STACK_SIZE, RW, MAP_PRIVATE | MAP_POPULATE, -1);
    protect(stack + STACK_SIZE - PAGE, PROT_NONE); // Nothing else is to look like part of it.
    report_call(change_stack(stack, PAGE, RWX, stack + STACK_SIZE / 2) == 0 ? 0 : -errno);
}

static void pivot_call(void) {
    call_after(pivot_and_call);
}

static void pivot_return(void) {
    call_after(pivot_and_return);
}

static void call_mprotect(void) {
    report_call(mprotect(map(PAGE, RW, MAP_PRIVATE, -1), PAGE, PROT_READ) == 0 ? 0 : -errno);
}

static void coroutine(void) {
    static ucontext_t caller;
    static ucontext_t routine;
    MUST(getcontext(&routine) == 0);
    routine.uc_stack = (stack_t){.ss_sp = malloc(STACK_SIZE), .ss_size = STACK_SIZE};
    routine.uc_link = &caller;
    makecontext(&routine, call_mprotect, 0);
    MUST(swapcontext(&caller, &routine) == 0);
}

static void on_user_signal(int number) {
    (void)number;
    call_mprotect();
}

static void signal_stack(void) {
    static uint8_t stack[STACK_SIZE];
    const struct sigaction action = {.sa_handler = on_user_signal, .sa_flags = SA_ONSTACK};
    MUST(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
    MUST(sigaction(SIGUSR1, &action, NULL) == 0 && raise(SIGUSR1) == 0);
}

const struct route jit_routes[] = {
    {"by-library", by_library},
    {"protected-by-library", protected_by_library},
    {"mapped-over", mapped_over},
    {"data-mapped-over", data_mapped_over},
    {"shared-mapped-over", shared_mapped_over},
    {"moved-over", moved_over},
    {"grown-over", grown_over},
    {"beside-what-is-mapped-over", beside_what_is_mapped_over},
    {"large-block", large_block},
    {"static-buffer", static_buffer},
    {"thread-heap", thread_heap},
    {"grow", grow},
    {"generated-mprotect", generated_mprotect},
    {"generated-exec", generated_exec},
    {"pivot-call", pivot_call},
    {"pivot-return", pivot_return},
    {"coroutine", coroutine},
    {"signal-stack", signal_stack},
    {NULL, NULL},
};
