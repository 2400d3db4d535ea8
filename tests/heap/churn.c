// heap-churn FOLDER OBJECTS ROUNDS THREADS [fork] [tide] [whole]
//
// Allocates, writes, resizes and frees at random, with a oracleed checkpoint after each round,
// while THREADS others do the same. Prints "NUMBER whole|changes LOG_ERROR" for each, or "failed
// ERRNO".
//   fork:  a child goes on from the second round, with a chain of its own
//   tide:  every third round, enough is freed for memory to go back to the kernel
//   whole: the third checkpoint is asked to be whole
#include "oracle.h"

#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>

enum { MOST_THREADS = 8, MOST_OBJECTS = 4096 };

struct object {
    unsigned char* volatile bytes; // Null while it is being moved or freed.
    size_t size;
    unsigned char sum;
};

static struct pool {
    struct object objects[MOST_OBJECTS];
    uint64_t random;
    sem_t go;
} pools[MOST_THREADS + 1];

static size_t object_count;
static volatile size_t round_number;
static volatile bool finished;

static unsigned char sum_of(const unsigned char* bytes, size_t size) {
    unsigned char sum = 0;
    while (size--)
        sum += *bytes++;
    return sum;
}

// The usual size changes with the round, so that frames are reused for other sizes.
static size_t some_size(uint64_t* random) {
    uint32_t kind = next_random(random) % 64;
    size_t most = kind == 0 ? 20000 : kind < 8 ? 2048 : (size_t)32 << round_number % 4;
    return most / 2 + next_random(random) % (most / 2);
}

static void create(struct object* object, uint64_t* random) {
    size_t size = some_size(random);
    uint32_t kind = next_random(random) % 8;
    unsigned char* bytes = kind < 2    ? calloc(1, size)
                           : kind == 2 ? memalign((size_t)32 << next_random(random) % 10, size)
                                       : malloc(size);
    unsigned char value = kind < 2 ? 0 : (unsigned char)next_random(random);
    CHECK(bytes && (kind >= 2 || all_are(bytes, 0, size)));
    if (kind >= 2)
        memset(bytes, value, size);
    object->size = size;
    object->sum = (unsigned char)(value * size);
    object->bytes = bytes;
}

static void act(struct pool* pool) {
    uint64_t* random = &pool->random;
    struct object* object = &pool->objects[next_random(random) % object_count];
    unsigned char* bytes = object->bytes;
    uint32_t kind = next_random(random) % 8;
    if (!bytes) {
        create(object, random);
    } else if (kind < 4) {
        bytes[next_random(random) % object->size]++;
        object->sum++;
    } else {
        object->bytes = NULL;
        CHECK(sum_of(bytes, object->size) == object->sum);
        if (kind < 7) {
            free(bytes);
            return;
        }
        size_t size = some_size(random);
        if (size < object->size)
            object->sum -= sum_of(bytes + size, object->size - size);
        bytes = realloc(bytes, size);
        CHECK(bytes);
        if (size > object->size)
            memset(bytes + object->size, 0, size - object->size);
        object->size = size;
        object->bytes = bytes;
    }
}

static void* run_thread(void* argument) {
    struct pool* pool = argument;
    while (sem_wait(&pool->go) == 0 && !finished)
        for (size_t i = 0; i < object_count; i++)
            act(pool);
    CHECK(finished);
    return NULL;
}

// The copy is of the first aliases. This shows that they have what the program sees in its objects.
static void compare_objects(void) {
    for (size_t i = 0; i < COUNT(pools); i++)
        for (size_t j = 0; j < object_count; j++) {
            const struct object* object = &pools[i].objects[j];
            if (object->bytes)
                CHECK(memcmp(object->bytes, oracle_copied_from(object->bytes), object->size) == 0);
        }
}

static void tide(void) {
    static void* flood[1600];
    for (size_t i = 0; i < COUNT(flood); i++) {
        size_t size = i < 1599 ? 2048 : 20 << 20;
        for (int half = 0; half < 2 && round_number % 3 == 1; half++) {
            void** block = malloc(size);
            CHECK(block);
            memset(block, 0x5a, 2048);
            *block = flood[i];
            flood[i] = block;
            size = 2048;
        }
        while (round_number % 3 == 2 && flood[i]) {
            void* next = *(void**)flood[i];
            free(flood[i]);
            flood[i] = next;
        }
    }
}

static bool has(char** words, const char* word) {
    while (*words && strcmp(*words, word) != 0)
        words++;
    return *words;
}

static void report(int error, const struct vesper_checkpoint* made) {
    if (error)
        printf("failed %d\n", error);
    else
        printf("%d %s %d\n", (int)made->sequence, made->whole ? "whole" : "changes",
               made->log_error);
    fflush(stdout);
}

int main(int count, char** words) {
    CHECK(count >= 5);
    object_count = number(words[2]);
    size_t rounds = number(words[3]), thread_count = number(words[4]);
    CHECK(object_count <= MOST_OBJECTS && thread_count <= MOST_THREADS);
    struct oracle oracle = {.chain = vesper_chain_start(words[1]), .inspect = compare_objects};
    CHECK(oracle.chain);
    CHECK(!vesper_chain_start(words[1]) && errno == EBUSY);

    pthread_t threads[MOST_THREADS];
    for (size_t i = 1; i <= thread_count; i++) {
        pools[i].random = i;
        sem_init(&pools[i].go, 0, 0);
        CHECK(pthread_create(&threads[i - 1], NULL, run_thread, &pools[i]) == 0);
    }
    pid_t child = -1;
    for (size_t round = 0; round < rounds; round++) {
        round_number = round;
        // Few enough, after the first, that most of the heap is unchanged.
        for (size_t i = 0; i < (round ? object_count / 8 : 2 * object_count); i++)
            act(&pools[0]);
        if (has(words + 5, "tide"))
            tide();
        for (size_t i = 1; i <= thread_count; i++)
            sem_post(&pools[i].go);
        if (round == 1 && has(words + 5, "fork") && (child = fork()) == 0) {
            CHECK(vesper_checkpoint(oracle.chain, NULL, NULL) == -1 && errno == ECHILD);
            vesper_chain_stop(oracle.chain);
            oracle.made = thread_count = 0;
            oracle.chain = vesper_chain_start(words[1]);
            CHECK(oracle.chain);
            pools[0].random++;
        }
        struct vesper_checkpoint made;
        int error = oracle_checkpoint(&oracle, round == 2 && has(words + 5, "whole"), &made);
        if (child)
            report(error, &made);
        else
            CHECK(!error);
    }

    finished = true;
    for (size_t i = 1; i <= thread_count; i++) {
        sem_post(&pools[i].go);
        pthread_join(threads[i - 1], NULL);
    }
    CHECK(child <= 0 || status_of(child) == 0);
    vesper_chain_stop(oracle.chain);
    return 0;
}
