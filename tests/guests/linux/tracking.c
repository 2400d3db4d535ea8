// tracking ROUTE: keeps a copy of an area up to date by its dirty log alone, while the route
// changes it. Each time that it compares the two byte for byte, it prints how many pages were
// reported, or "everything". It fails if any page differs.
#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "standin.h"
#include "vesper/log.h"

enum { HUGE = 2 << 20, PAGES = 2048, SIZE = PAGES * PAGE, THREADS = 4 };

static uint8_t* area;
static uint8_t* copy;
static struct vesper_log* dirty;
static uint8_t stamp;
static _Atomic size_t collections;

static uint8_t* page(size_t number) {
    return area + number * PAGE;
}

static uint8_t* fresh(void* where, size_t size) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (where ? MAP_FIXED : 0);
    uint8_t* memory = mmap(where, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    MUST(memory != MAP_FAILED);
    return memory;
}

static uint8_t* aligned(size_t size) {
    uint8_t* memory = fresh(NULL, size + HUGE);
    return memory + (HUGE - (uintptr_t)memory % HUGE) % HUGE;
}

static void scribble(size_t first, size_t count, size_t step) {
    stamp++;
    for (size_t i = 0; i < count; i++) {
        page(first + i * step)[i % PAGE] = stamp;
    }
}

// Returns how many of the area's pages were reported, or -1 for everything.
static long update(void) {
    struct vesper_written written;
    MUST(vesper_log_collect(dirty, &written) == 0);
    long pages = 0;
    for (const struct vesper_run* run = written.runs; run < written.runs + written.count; run++) {
        const uintptr_t base = (uintptr_t)area;
        const uintptr_t begin = run->start > base ? run->start : base;
        const uintptr_t end = run->start + run->length;
        for (size_t at = begin - base; at < SIZE && base + at < end; at += PAGE, pages++) {
            memcpy(copy + at, area + at, PAGE);
        }
    }
    return written.everything ? -1 : pages;
}

static void check(void) {
    const long pages = update();
    for (size_t at = 0; at < SIZE; at += PAGE) {
        if (memcmp(area + at, copy + at, PAGE) != 0) {
            errx(1, "page %zu was missed", at / PAGE);
        }
    }
    pages < 0 ? puts("everything") : printf("%ld\n", pages);
}

// A quarter of the area is left untouched.
static void begin(size_t entries) {
    scribble(0, PAGES - PAGES / 4, 1);
    memcpy(copy, area, SIZE - SIZE / 4);
    dirty = vesper_log_start(0, entries);
    if (!dirty) {
        printf("%s\n", strerrorname_np(errno));
        exit(0);
    }
}

static void plain(void) {
    begin(0);
    check();
    check(); // Though all of it has just been read.
    scribble(3, 100, 20);
    check();
    scribble(3, 50, 20);
    check();
    check();
}

static void* write_each_once(void* number) {
    for (size_t at = (uintptr_t)number; at < (size_t)PAGES * 2; at += THREADS) {
        while (collections < at / 512) { // However slow they are, several fall among the writes.
            usleep(100);
        }
        page(at * 613 % PAGES)[at / PAGES] = 0xff;
        for (volatile int wait = 0; wait < 4000; wait++) {
        }
    }
    return NULL;
}

static void threads(void) {
    begin(0);
    pthread_t writers[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++) { // NOLINTNEXTLINE(performance-no-int-to-ptr)
        MUST(pthread_create(&writers[i], NULL, write_each_once, (void*)i) == 0);
    }
    for (int i = 0; i < THREADS; i++) {
        while (pthread_tryjoin_np(writers[i], NULL) != 0) {
            MUST(update() >= 0);
            collections++;
            usleep(500);
        }
    }
    MUST(update() >= 0);
    check();
}

static void* write_past_a_collection(void* unused) {
    volatile uint64_t* counter = (uint64_t*)area;
    for (const size_t first = collections; collections == first;) {
        ++*counter;
    }
    ++*counter;
    return unused;
}

// Another CPU has the page in its TLB, as dirty, while it is re-armed.
static void busy(void) {
    begin(0);
    for (int round = 0; round < 8; round++) {
        pthread_t writer;
        MUST(pthread_create(&writer, NULL, write_past_a_collection, NULL) == 0);
        while (*(volatile uint64_t*)area == *(uint64_t*)copy) {
            usleep(100);
        }
        update();
        collections++;
        MUST(pthread_join(writer, NULL) == 0);
        check();
    }
}

static void forked(void) {
    int go[2];
    begin(0);
    MUST(pipe(go) == 0 && fflush(stdout) == 0);
    const pid_t child = fork();
    if (child == 0) {
        MUST(read(go[0], &stamp, 1) == 1);
        const bool same = memcmp(area, copy, SIZE) == 0;
        scribble(1, 500, 1);
        _exit(!same);
    }
    scribble(0, 100, 2);
    check();
    int status = 1;
    MUST(write(go[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    scribble(0, 200, 1);
    check();
}

static void move(void* from, size_t size, void* to, int flags) {
    MUST(mremap(from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED | flags, to) == to);
}

static void remapped(void) {
    begin(0);
    MUST(madvise(page(10), 10UL * PAGE, MADV_DONTNEED) == 0);
    fresh(page(30), 10UL * PAGE);
    check();
    move(page(100), 10UL * PAGE, page(1600), MREMAP_DONTUNMAP);
    check();
    move(page(512), HUGE, page(1536), MREMAP_DONTUNMAP); // The kernel moves the whole table.
    check();
    scribble(1536, 10, 1);
    check();
    scribble(200, 10, 1);
    MUST(mprotect(page(200), 10UL * PAGE, PROT_NONE) == 0);
    MUST(mprotect(page(200), 10UL * PAGE, PROT_READ | PROT_WRITE) == 0);
    check();
    scribble(200, 10, 1);
    check();
}

static void swap_out(size_t first, size_t count) {
    for (int pass = 0; pass < 3; pass++) {
        MUST(madvise(page(first), count * PAGE, MADV_PAGEOUT) == 0);
    }
    unsigned char resident = 1;
    MUST(mincore(page(first + count - 1), PAGE, &resident) == 0 && resident == 0);
}

static void swapped(void) {
    begin(0);
    scribble(0, 64, 1);
    swap_out(0, 128);
    check();
    scribble(0, 128, 1);
    update();
    swap_out(0, 128);
    update();
    swap_out(0, 128);
    MUST(madvise(page(0), 8UL * PAGE, MADV_DONTNEED) == 0);
    check();
    // Only its dirty bit tells the kernel that such a page is wanted after all.
    MUST(madvise(page(256), 64UL * PAGE, MADV_FREE) == 0);
    swap_out(16, 8); // This also has the kernel finish that.
    scribble(256, 64, 1);
    update();
    swap_out(256, 64);
    MUST(page(256)[0] == stamp && page(319)[63] == stamp);
    check();
}

static void by_the_kernel(void) {
    int ends[2];
    const int memory = open("/proc/self/mem", O_RDWR);
    const int disk = open("/usr/bin/sort", O_RDONLY | O_DIRECT);
    begin(0);
    MUST(pipe(ends) == 0 && write(ends[1], "abc", 3) == 3 && read(ends[0], page(1), 3) == 3);
    check();
    MUST(pwrite(memory, "abc", 3, (off_t)page(2)) == 3);
    check();
    const struct iovec from = {"abc", 3};
    const struct iovec to = {page(3), 3};
    MUST(process_vm_writev(getpid(), &from, 1, &to, 1, 0) == 3);
    check();
    MUST(read(disk, page(4), 4UL * PAGE) == 4L * PAGE);
    check();
    check();
}

static int pin(size_t first, size_t count) {
    struct io_uring_params settings = {0};
    const int ring = (int)syscall(SYS_io_uring_setup, 1, &settings);
    const struct iovec buffer = {page(first), count * PAGE};
    MUST(syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &buffer, 1) == 0);
    return ring;
}

static void pinned(void) {
    const int earlier = pin(0, 5);
    begin(0);
    check();
    pin(100, 7);
    check();
    check();
    MUST(syscall(SYS_io_uring_register, earlier, IORING_UNREGISTER_BUFFERS, NULL, 0) == 0);
    check(); // They may have been written just before.
    check();
}

static void huge(void) {
    MUST(madvise(area, SIZE, MADV_HUGEPAGE) == 0);
    scribble(PAGES - 1, 1, 1);
    page(PAGES - 1)[0] = 0;
    begin(0);
    scribble(5, 1, 1);
    check();
    check();
    scribble(1540, 1, 1);
    check();
    MUST(madvise(page(512), HUGE, MADV_DONTNEED) == 0);
    check();
    MUST(madvise(page(7), PAGE, MADV_DONTNEED) == 0); // It is split.
    check();
    scribble(9, 1, 1);
    check();
}

static void full(void) {
    begin(500);
    scribble(0, 1000, 1);
    MUST(madvise(page(1200), PAGE, MADV_DONTNEED) == 0);
    check();
    struct vesper_written of_the_copy;
    MUST(vesper_log_collect(dirty, &of_the_copy) == 0);
    for (int round = 0; round < 3; round++) { // Round the ring.
        scribble(0, 200, 1);
        check();
    }
}

// Each line of input has it write again.
static void paced(void) {
    begin(0);
    setlinebuf(stdout);
    for (int letter = 0; letter != EOF; letter = getchar()) {
        scribble(stamp, 10, 1);
        check();
    }
}

static void of_another(void) {
    const pid_t owner = getpid();
    MUST(fflush(stdout) == 0);
    if (fork() == 0) {
        MUST(setuid(1000) == 0);
        puts(vesper_log_start(owner, 0) ? "started" : strerrorname_np(errno));
        exit(0);
    }
    wait(NULL);
    begin(0);
    puts(vesper_log_start(0, 0) ? "started" : strerrorname_np(errno));
    vesper_log_stop(dirty);
    puts(vesper_log_start(0, 1 << 20) ? "started" : strerrorname_np(errno));
    puts(vesper_log_start(0, 0) ? "started" : strerrorname_np(errno));
}

int main(int argc, char** argv) {
    static const struct route routes[] = {
        {"plain", plain},  {"threads", threads},      {"fork", forked},       {"remap", remapped},
        {"swap", swapped}, {"kernel", by_the_kernel}, {"pinned", pinned},     {"huge", huge},
        {"full", full},    {"paced", paced},          {"rights", of_another}, {"busy", busy},
    };
    area = aligned(SIZE);
    copy = fresh(NULL, SIZE);
    for (size_t i = 0; argc == 2 && i < COUNT(routes); i++) {
        if (strcmp(argv[1], routes[i].name) == 0) {
            routes[i].run();
            return 0;
        }
    }
    errx(2, "usage: tracking ROUTE");
}
