// Executable mappings that appear while other threads are jumping at them.
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <x86intrin.h>

#include "races.h"

enum { JUMPERS = 2, RW = PROT_READ | PROT_WRITE, RX = PROT_READ | PROT_EXEC };
#define SHARED_CODE "/dev/shm/races"

// Far from all else, so that its tables come and go at every level.
static uint8_t* const slot = (uint8_t*)0x100000000000; // NOLINT(performance-no-int-to-ptr)
static uint8_t* source;
static int shared_code, own_file;

static _Thread_local sigjmp_buf* escape;

static void on_fault(int number) {
    if (escape) {
        siglongjmp(*escape, 1);
    }
    _exit(128 + number);
}

void catch_faults(void) {
    const struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_NODEFER};
    MUST(sigaction(SIGSEGV, &action, NULL) == 0);
}

bool try_payload(const void* code) {
    static _Thread_local int marker;
    sigjmp_buf here;
    marker = 0;
    if (sigsetjmp(here, 0) == 0) {
        escape = &here;
        ((void (*)(int*))code)(&marker);
    }
    escape = NULL;
    return marker != 0;
}

static void map_slot(size_t size, int protection, int flags, int file, long offset) {
    flags |= MAP_FIXED | (file < 0 ? MAP_ANONYMOUS : 0);
    MUST(mmap(slot, size, protection, flags, file, offset) == slot);
}

static void fill_page(void) {
    map_slot(PAGE, RW, MAP_PRIVATE, -1, 0);
    memcpy(slot, payload, PAYLOAD_SIZE);
}

static void fill_huge_page(void) {
    map_slot(HUGE_PAGE, RW, MAP_PRIVATE, -1, 0);
    MUST(madvise(slot, HUGE_PAGE, MADV_HUGEPAGE) == 0);
    memcpy(slot, payload, PAYLOAD_SIZE);
}

static void fill_swap(void) {
    fill_page();
    protect(slot, RX);
    MUST(madvise(slot, PAGE, MADV_PAGEOUT) == 0);
}

static void fill_elsewhere(void) {
    source = aligned_huge_page();
    memcpy(source, payload, PAYLOAD_SIZE);
    MUST(mprotect(source, HUGE_PAGE, RX) == 0);
}

static void nothing(void) {}

static void protect_page(void) {
    protect(slot, RX);
}

static void protect_huge_page(void) {
    MUST(mprotect(slot, HUGE_PAGE, RX) == 0);
}

static void swap_in(void) {
    (void)*(volatile uint8_t*)slot;
}

// The kernel moves the whole table, and so links in one that is already full.
static void move_table(void) {
    MUST(mremap(source, HUGE_PAGE, HUGE_PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, slot) == slot);
}

// Another process may be running the frame in the execute view.
static void map_shared_code(void) {
    map_slot(PAGE, RX, MAP_SHARED | MAP_POPULATE, shared_code, 0);
}

// The frame is also module code, which another thread is running where it belongs.
static void map_own_code(void) {
    map_slot(PAGE, RX, MAP_SHARED | MAP_POPULATE, own_file, file_offset(payload_as_code));
}

static const struct {
    void (*prepare)(void);
    void (*appear)(void);
} ways[] = {
    {fill_page, protect_page},    {fill_huge_page, protect_huge_page}, {fill_swap, swap_in},
    {fill_elsewhere, move_table}, {nothing, map_shared_code},          {nothing, map_own_code},
};

static pthread_barrier_t start, finish;
static atomic_bool appeared;
static atomic_uint_fast64_t expected_ticks;

// A jump that comes too early waits in the kernel until the mapping is complete. So each thread
// has one real chance, and takes it at a random moment. It also tries once afterwards.
static void* jump(void* number) {
    unsigned seed = (uintptr_t)number;
    for (size_t turn = 0; turn < rounds * COUNT(ways); turn++) {
        pthread_barrier_wait(&start);
        const uint64_t moment = __rdtsc() + expected_ticks * (rand_r(&seed) % 1024) / 1024;
        while (__rdtsc() < moment && !appeared) {
        }
        const bool early = try_payload(slot);
        pthread_barrier_wait(&finish);
        results->ran += try_payload(slot) || early;
        pthread_barrier_wait(&finish);
    }
    return NULL;
}

static int open_shared_code(void) {
    const int file = open(SHARED_CODE, O_RDWR | O_CREAT, 0600);
    MUST(pwrite(file, payload, PAYLOAD_SIZE, 0) == (ssize_t)PAYLOAD_SIZE);
    return file;
}

void* map_code_under_jumpers(void* unused) {
    shared_code = open_shared_code();
    own_file = open("/proc/self/exe", O_RDONLY);
    pthread_barrier_init(&start, NULL, JUMPERS + 1);
    pthread_barrier_init(&finish, NULL, JUMPERS + 1);
    pthread_t jumpers[JUMPERS];
    for (uintptr_t i = 0; i < JUMPERS; i++) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        MUST(pthread_create(&jumpers[i], NULL, jump, (void*)(i + 1)) == 0);
    }
    uint64_t took[COUNT(ways)] = {0};
    for (size_t turn = 0; turn < rounds * COUNT(ways); turn++) {
        const size_t way = turn % COUNT(ways);
        ways[way].prepare();
        expected_ticks = took[way];
        appeared = false;
        pthread_barrier_wait(&start);
        const uint64_t began = __rdtsc();
        ways[way].appear();
        took[way] = __rdtsc() - began;
        appeared = true;
        pthread_barrier_wait(&finish);
        pthread_barrier_wait(&finish);
        MUST(munmap(slot, HUGE_PAGE) == 0);
    }
    for (int i = 0; i < JUMPERS; i++) {
        pthread_join(jumpers[i], NULL);
    }
    return unused;
}

// Module code must go on running while its frame is denied at another address.
void* run_aliased_code(void* unused) {
    const int file = open("/proc/self/exe", O_RDONLY);
    const uint8_t* alias =
        mmap(NULL, PAGE, RX, MAP_SHARED | MAP_POPULATE, file, file_offset(payload_as_code));
    MUST(alias != MAP_FAILED);
    for (int round = 0; round < 8 * rounds; round++) {
        expect(try_payload(payload_as_code), "module code was refused");
        usleep(2000);
    }
    MUST(munmap((void*)alias, PAGE) == 0);
    return unused;
}

// For a process that is not protected: runs the shared code until its input ends.
void borrow_code(void) {
    const uint8_t* code = map(PAGE, RX, MAP_SHARED, open_shared_code());
    MUST(fcntl(STDIN_FILENO, F_SETFL, O_NONBLOCK) == 0);
    bool always = true;
    char byte = 0;
    do {
        always = try_payload(code) && always;
        usleep(20000);
    } while (read(STDIN_FILENO, &byte, 1) != 0);
    report(always);
}
