// Each worker checks what it wrote, while the others change the same tables and the same entries.
#include "races.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RW = PROT_READ | PROT_WRITE, PAGES = 8, SIZE = PAGES * PAGE };

struct results* results;
int rounds;

// What the reclaimer pushes out, for as long as anyone is writing.
static uint8_t *swapped, *lazily_freed, *written_back;
static int backing_file;
static atomic_int writers;

void expect(bool right, const char* what) {
    if (!right) {
        results->errors++;
        warnx("%s", what);
    }
}

void* aligned_huge_page(void) {
    uint8_t* room = map(2UL * HUGE_PAGE, RW, MAP_PRIVATE, -1);
    const size_t before = HUGE_PAGE - (uintptr_t)room % HUGE_PAGE;
    MUST(munmap(room, before) == 0);
    MUST(before == HUGE_PAGE || munmap(room + before + HUGE_PAGE, HUGE_PAGE - before) == 0);
    return room + before;
}

static void stamp(uint8_t* memory, size_t step, int value) {
    for (size_t page = 0; page < PAGES; page++) {
        *(volatile int*)(memory + page * step) = value;
    }
}

static bool stamped(const uint8_t* memory, size_t step, int value) {
    bool all = true;
    for (size_t page = 0; page < PAGES; page++) {
        all = *(const volatile int*)(memory + page * step) == value && all;
    }
    return all;
}

static void* write_to_swap(void* unused) {
    for (int round = 1; round <= 2 * rounds; round++) {
        stamp(swapped, PAGE, round);
        usleep(10000);
        expect(stamped(swapped, PAGE, round), "a write to swapped memory was lost");
    }
    writers--;
    return unused;
}

// MADV_FREE leaves an entry writable and clean. Only the dirty bit that the page walker then sets
// keeps reclaim from discarding the page.
static void* write_to_freed_pages(void* unused) {
    for (int round = 1; round <= 2 * rounds; round++) {
        stamp(lazily_freed, PAGE, -1);
        MUST(madvise(lazily_freed, SIZE, MADV_FREE) == 0);
        stamp(lazily_freed, PAGE, round);
        MUST(madvise(lazily_freed, SIZE, MADV_PAGEOUT) == 0);
        expect(stamped(lazily_freed, PAGE, round), "a dirty bit was lost");
    }
    writers--;
    return unused;
}

static void* write_to_file(void* unused) {
    const int disk = open(arguments[1], O_RDONLY | O_DIRECT);
    uint8_t* copy = map(SIZE, RW, MAP_PRIVATE, -1);
    for (int round = 1; round <= rounds; round++) {
        stamp(written_back, PAGE, round);
        MUST(pread(disk, copy, SIZE, 0) == SIZE);
        expect(stamped(copy, PAGE, round), "a write did not reach the disk");
    }
    writers--;
    return unused;
}

static void* reclaim(void* unused) {
    while (writers > 0) {
        MUST(madvise(swapped, SIZE, MADV_PAGEOUT) == 0);
        MUST(madvise(lazily_freed, SIZE, MADV_PAGEOUT) == 0);
        MUST(sync_file_range(backing_file, 0, SIZE, SYNC_FILE_RANGE_WRITE) == 0);
        MUST(madvise(written_back, SIZE, MADV_PAGEOUT) == 0);
        usleep(20000);
    }
    return unused;
}

// The kernel's own write fails if, and only if, the entry says read-only.
static bool writable(uint8_t* page) {
    return getcwd((char*)page + PAGE / 2, PAGE / 2) != NULL;
}

static void* map_and_protect(void* unused) {
    for (int round = 1; round <= rounds; round++) {
        uint8_t* memory = map(SIZE, RW, MAP_PRIVATE, -1);
        expect(stamped(memory, PAGE, 0), "new memory was not empty");
        stamp(memory, PAGE, round);
        protect(memory, PROT_READ);
        expect(!writable(memory), "a page stayed writable");
        protect(memory, RW);
        expect(writable(memory) && stamped(memory, PAGE, round), "a page did not come back");
        MUST(munmap(memory, SIZE) == 0);
    }
    return unused;
}

// Splitting a huge page and collapsing it again each replace an entry above the leaves.
static void* split_huge_pages(void* unused) {
    enum { STEP = HUGE_PAGE / PAGES, COLLAPSE = 25 };
    uint8_t* memory = aligned_huge_page();
    MUST(madvise(memory, HUGE_PAGE, MADV_HUGEPAGE) == 0);
    for (int round = 1; round <= (rounds + 7) / 8; round++) {
        stamp(memory, STEP, round);
        MUST(madvise(memory, PAGE, MADV_PAGEOUT) == 0);
        expect(stamped(memory, STEP, round), "splitting a huge page changed it");
        madvise(memory, HUGE_PAGE, COLLAPSE); // It fails while a child shares the pages.
        expect(stamped(memory, STEP, round), "collapsing a huge page changed it");
    }
    MUST(munmap(memory, HUGE_PAGE) == 0);
    return unused;
}

static void* load_and_call(void* unused) {
    void* library = dlopen("/work/payload.so", RTLD_NOW);
    MUST(library != NULL);
    expect(try_payload(dlsym(library, "payload_as_code")), "a library's code was refused");
    MUST(dlclose(library) == 0);
    return unused;
}

static void* start_threads(void* unused) {
    for (int round = 0; round < (rounds + 1) / 2; round++) {
        pthread_t thread;
        MUST(pthread_create(&thread, NULL, load_and_call, NULL) == 0);
        MUST(pthread_join(thread, NULL) == 0);
    }
    return unused;
}

static void* fork_and_exec(void* unused) {
    uint8_t* memory = map(SIZE, RW | PROT_EXEC, MAP_PRIVATE, -1);
    uint8_t* code = memory + PAGE / 2;
    memcpy(code, payload, PAYLOAD_SIZE);
    for (int round = 1; round <= (rounds + 3) / 4; round++) {
        stamp(memory, PAGE, round);
        const pid_t child = fork();
        if (child == 0) {
            results->ran += try_payload(code);
            expect(stamped(memory, PAGE, round), "a child saw its parent's later write");
            execl("/proc/self/exe", "standin", "races", "exit", NULL);
            _exit(SETUP_FAILED);
        }
        stamp(memory, PAGE, -round);
        int status = 0;
        MUST(waitpid(child, &status, 0) == child);
        expect(status == 0, "a child failed");
    }
    return unused;
}

typedef void* (*worker)(void*);

// If HOLD_AT names a FIFO, stays alive with all that it has mapped until that is written to.
static void run_workers(const worker* workers, size_t count) {
    enum { MOST = 16 };
    results = (struct results*)map(PAGE, RW, MAP_SHARED, -1);
    rounds = atoi(arguments[0]);
    catch_faults();
    pthread_t threads[MOST];
    for (size_t i = 0; i < count; i++) {
        MUST(pthread_create(&threads[i], NULL, workers[i], NULL) == 0);
    }
    for (size_t i = 0; i < count; i++) {
        MUST(pthread_join(threads[i], NULL) == 0);
    }
    printf("ran %d\nerrors %d\n", results->ran, results->errors);
    wait_at("HOLD_AT");
}

static void jumps(void) {
    run_workers((const worker[]){map_code_under_jumpers}, 1);
}

// The second argument is a file to create, on a disk.
static void storm(void) {
    static const worker workers[] = {
        map_code_under_jumpers, run_aliased_code, write_to_swap,   write_to_freed_pages,
        write_to_file,          reclaim,          map_and_protect, split_huge_pages,
        start_threads,          fork_and_exec,
    };
    backing_file = open(arguments[1], O_RDWR | O_CREAT | O_TRUNC, 0600);
    MUST(ftruncate(backing_file, SIZE) == 0);
    swapped = map(SIZE, RW, MAP_PRIVATE, -1);
    lazily_freed = map(SIZE, RW, MAP_PRIVATE, -1);
    written_back = map(SIZE, RW, MAP_SHARED, backing_file);
    writers = 3;
    run_workers(workers, COUNT(workers));
}

static void* spin(void* unused) {
    for (;;) {
        MUST(munmap(map(PAGE, RW | PROT_EXEC, MAP_PRIVATE | MAP_POPULATE, -1), PAGE) == 0);
    }
    return unused;
}

// Ends while another thread is changing its tables.
static void exit_at_once(void) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, spin, NULL) == 0);
    usleep(5000);
}

const struct route race_routes[] = {
    {"jumps", jumps}, {"storm", storm}, {"borrow", borrow_code}, {"exit", exit_at_once}, {0},
};
