// Tracks the heap of an unchanged program by the method in $TRACK, and collects ten times a second.
// At its exit, prints the ticks since it began and the pages collected. userfaultfd cannot follow a
// heap that grows, so for every method it is laid out beforehand.
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <x86intrin.h>

#include "methods.h"

enum { HEAP = 48 << 20, PERIOD = 100000 };

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static unsigned long long start;
static size_t pages;

static void* keep_collecting(void* unused) {
    while (usleep(PERIOD) == 0) {
        pthread_mutex_lock(&turn);
        pages += collect_written();
        pthread_mutex_unlock(&turn);
    }
    return unused;
}

__attribute__((constructor)) static void begin(void) {
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_TRIM_THRESHOLD, 2 * HEAP);
    char* heap = malloc(HEAP + 2 * PAGE);
    char* area = heap + 2L * PAGE - (uintptr_t)heap % PAGE;
    for (size_t at = 0; at < HEAP; at += PAGE) {
        ((volatile char*)area)[at] = 1;
    }
    start_tracking(getenv("TRACK"), area, HEAP);
    pthread_t collector;
    pthread_create(&collector, NULL, keep_collecting, NULL);
    free(heap);
    start = __rdtsc();
}

__attribute__((destructor)) static void end(void) {
    pthread_mutex_lock(&turn);
    pages += collect_written();
    fprintf(stderr, "%llu %zu\n", __rdtsc() - start, pages);
}
