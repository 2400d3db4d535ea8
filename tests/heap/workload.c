// heap-workload FOLDER FRAMES STEP...
//
// Fills FRAMES with objects of 64 bytes. Each letter of a step is an interval, with a checkpoint at
// its end. For each step it prints totals, as JSON. A ! after a letter has it oracleed, and ends
// the step.
//   s  scattered: 8 bytes are written in as many random objects as half the frames
//   t  together: every fourth object is written, and so every part of every frame
//   r  renewed: every object is freed, and another allocated and filled in its place
#include "oracle.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <vesper/heap.h>
#include <x86intrin.h>

enum { SIZE = 64, PER_FRAME = 64 };

static uint64_t** objects;
static size_t frames;
static uint64_t random_state = 1, stamp;

static void run_interval(char letter) {
    size_t count = frames * PER_FRAME;
    stamp++;
    if (letter == 's') {
        for (size_t i = 0; i < frames / 2; i++)
            objects[next_random(&random_state) % count][i % (SIZE / 8)] = stamp;
    } else if (letter == 't') {
        for (size_t i = 0; i < count; i += 4)
            *objects[i] = stamp;
    } else {
        CHECK(letter == 'r');
        for (size_t i = 0; i < count; i++) {
            free(objects[i]);
            objects[i] = malloc(SIZE);
            CHECK(objects[i]);
            memset(objects[i], (int)stamp, SIZE);
        }
    }
}

static void run_step(struct oracle* oracle, const char* letters) {
    uint64_t bytes = 0, log_pages = 0, whole = 0, work_ticks = 0, checkpoint_ticks = 0;
    for (const char* letter = letters; *letter && *letter != '!'; letter++) {
        struct vesper_checkpoint made;
        uint64_t start = __rdtsc();
        run_interval(*letter);
        uint64_t middle = __rdtsc();
        if (letter[1] == '!') {
            CHECK(oracle_checkpoint(oracle, false, &made) == 0);
        } else {
            CHECK(vesper_checkpoint(oracle->chain, NULL, &made) == 0);
            oracle->made++;
        }
        checkpoint_ticks += __rdtsc() - middle;
        work_ticks += middle - start;
        bytes += made.file_bytes;
        log_pages += made.log_pages;
        whole += made.whole != 0;
    }
    struct vesper_heap_counters counters;
    vesper_heap_count(&counters);
    printf("{\"bytes\": %" PRIu64 ", \"log_pages\": %" PRIu64 ", \"whole\": %" PRIu64
           ", \"work_ticks\": %" PRIu64 ", \"checkpoint_ticks\": %" PRIu64 ", \"merges\": %" PRIu64
           ", \"splits\": %" PRIu64 "}\n",
           bytes, log_pages, whole, work_ticks, checkpoint_ticks, counters.merges, counters.splits);
}

int main(int count, char** words) {
    // Only the objects are in the heap, so that only they are measured.
    static char output[PAGE];
    setvbuf(stdout, output, _IOFBF, sizeof output);
    CHECK(count > 3);
    frames = number(words[2]);
    objects = mmap(NULL, frames * PER_FRAME * sizeof *objects, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(objects != MAP_FAILED);
    run_interval('r');
    struct oracle oracle = {.chain = vesper_chain_start(words[1]), .made = 1};
    CHECK(oracle.chain && vesper_checkpoint(oracle.chain, NULL, NULL) == 0);
    for (int i = 3; i < count; i++)
        run_step(&oracle, words[i]);
    vesper_chain_stop(oracle.chain);
    return 0;
}
