// heap-forks CASE: each process has a heap of its own, as it was at the instant of the fork.
#include "check.h"

#include <pthread.h>
#include <semaphore.h>
#include <spawn.h>
#include <sys/mman.h>
#include <vesper/checkpoint.h>
#include <vesper/heap.h>

enum { FORKS = 20 };

static volatile bool finished;
static volatile uint64_t* counters[256]; // Four frames' worth, so in every alias.
static volatile uint64_t laps;

static pthread_t start(void* (*function)(void*), void* argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, function, argument) == 0);
    return thread;
}

static void make_counters(void) {
    for (size_t i = 0; i < COUNT(counters); i++)
        CHECK((counters[i] = calloc(1, 64)));
}

static uint64_t parted_regions(void) {
    struct vesper_heap_counters now;
    vesper_heap_count(&now);
    return now.parted_regions;
}

static void* count(void* unused) {
    for (; !finished; laps++)
        for (size_t i = 0; i < COUNT(counters); i++)
            CHECK((*counters[i])++ == laps);
    return unused;
}

// At any instant some first counters are one ahead of `laps`, which is not in the heap.
static void check_instant(void) {
    size_t i = 0;
    while (i < COUNT(counters) && *counters[i] == laps + 1)
        i++;
    for (; i < COUNT(counters); i++)
        CHECK(*counters[i] == laps);
}

static void racing_writer(void) {
    make_counters();
    struct vesper_chain* chain = vesper_chain_start("chains");
    CHECK(chain);
    pthread_t thread = start(count, NULL);
    for (int i = 0; i < FORKS; i++) {
        pid_t child = fork();
        if (!child) {
            usleep(1000);
            check_instant();
            for (size_t j = 0; j < COUNT(counters); j++)
                *counters[j] = 0;
            _exit(0);
        }
        // Half of the forks find the aliases joined, and half still parted.
        if (i % 2)
            CHECK(vesper_checkpoint(chain, NULL, NULL) == 0 && parted_regions() == 0);
        CHECK(status_of(child) == 0);
    }
    finished = true;
    pthread_join(thread, NULL);
    CHECK(laps > 0);
}

static void* try_stream(void* stream) {
    return ftrylockfile(stream) == 0 ? stream : NULL;
}

static void allocate_a_little(void) {
    free(strdup("from a handler"));
}

// In the child of a threaded process, glibc resets each stream's lock before any handler runs.
static void stream_locks(void) {
    FILE* stream = fopen("/dev/null", "w");
    CHECK(stream);
    void* taken = stream;
    flockfile(stream);
    pthread_join(start(try_stream, stream), &taken);
    pid_t child = fork();
    if (!child)
        _exit(0);
    CHECK(!taken && status_of(child) == 0);
    pthread_join(start(try_stream, stream), &taken);
    CHECK(!taken);
}

// This runs before any library's constructor, so in every case these handlers ask first.
static void register_early(void) {
    pthread_atfork(allocate_a_little, allocate_a_little, allocate_a_little);
}
__attribute__((used, section(".preinit_array"))) static void (*early)(void) = register_early;

static void* read_lines(void* stream) {
    while (!finished) {
        char* line = NULL;
        size_t size = 0;
        rewind(stream);
        CHECK(getline(&line, &size, stream) > 0);
        free(line);
    }
    return NULL;
}

static void* flush_all(void* unused) {
    while (!finished)
        fflush(NULL);
    return unused;
}

static void busy_streams(void) {
    static char text[20000];
    memset(text, 'x', sizeof text);
    pthread_t threads[] = {start(read_lines, fmemopen(text, sizeof text, "r")),
                           start(flush_all, NULL)};
    for (int i = 0; i < FORKS; i++) {
        pid_t child = fork();
        if (!child)
            _exit(!fopen("/dev/null", "r"));
        CHECK(status_of(child) == 0);
    }
    finished = true;
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
}

static void* await_semaphore(void* semaphore) {
    CHECK(sem_wait(semaphore) == 0);
    return NULL;
}

static void shared_futex(void) {
    sem_t* semaphore = malloc(sizeof *semaphore);
    CHECK(semaphore && sem_init(semaphore, 1, 0) == 0);
    pthread_t thread = start(await_semaphore, semaphore);
    usleep(50000);
    pid_t child = fork();
    if (!child)
        _exit(0);
    CHECK(status_of(child) == 0);
    sem_post(semaphore);
    struct timespec deadline = {.tv_sec = time(NULL) + 5};
    CHECK(pthread_timedjoin_np(thread, NULL, &deadline) == 0);
}

static void spawning(void) {
    char* words[] = {strdup("sh"), strdup("-c"), strdup("exit 3"), NULL};
    pid_t child;
    CHECK(posix_spawnp(&child, "sh", NULL, NULL, words, environ) == 0);
    CHECK(WEXITSTATUS(status_of(child)) == 3);
    // NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork)
    if (!(child = vfork())) {
        execvp("sh", words);
        _exit(1);
    }
    CHECK(WEXITSTATUS(status_of(child)) == 3 && parted_regions() == 0);
}

static void joins_again(void) {
    make_counters();
    pid_t child = fork();
    for (size_t i = 0; i < COUNT(counters); i++)
        *counters[i] = i + (uint64_t)child;
    CHECK(parted_regions() == 1);
    for (int i = 0; i < 20000; i++)
        allocate_a_little();
    CHECK(parted_regions() == 0);
    for (size_t i = 0; i < COUNT(counters); i++)
        CHECK(*counters[i] == i + (uint64_t)child);
    if (!child)
        _exit(0);
    CHECK(status_of(child) == 0);
}

static void locked_memory(void) {
    make_counters();
    // Only the heap's own mappings, as the limit on locked memory may be small.
    FILE* maps = fopen("/proc/self/maps", "r");
    size_t locked = 0;
    for (char line[512]; maps && fgets(line, sizeof line, maps);)
        if (strstr(line, "memfd:vesper-heap"))
            locked += mlock((void*)strtoul(line, NULL, 16), 16 * PAGE) == 0;
    CHECK(locked == 8);
    for (size_t i = 0; i < COUNT(counters); i++)
        *counters[i] = 1;
    pid_t child = fork();
    for (size_t i = 0; i < COUNT(counters); i++)
        CHECK(*counters[i] == 1);
    if (!child)
        _exit(0);
    CHECK(status_of(child) == 0);
}

static void without_handlers(void) {
    make_counters();
    pid_t child = _Fork();
    if (!child)
        _exit(!strdup("it would be in the parent's heap"));
    printf("child: %s\n", WIFSIGNALED(status_of(child)) ? "aborted" : "ran");
}

int main(int argument_count, char** words) {
    static const struct test_case cases[] = {
        {"racing-writer", racing_writer}, {"stream-locks", stream_locks},
        {"busy-streams", busy_streams},   {"shared-futex", shared_futex},
        {"spawning", spawning},           {"joins-again", joins_again},
        {"locked-memory", locked_memory}, {"without-handlers", without_handlers},
    };
    return run_case(cases, COUNT(cases), words[argument_count - 1]);
}
