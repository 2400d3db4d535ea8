// heap-corners CASE: checkpoints of programs that do awkward things. Chains go in ./chains.
#include "oracle.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <vesper/heap.h>

static struct oracle oracle;
static struct vesper_checkpoint made;
static volatile bool finished;
static char* objects[256];

static void begin(void) {
    for (size_t i = 0; i < COUNT(objects); i++)
        CHECK((objects[i] = calloc(1, 64)));
    CHECK((oracle.chain = vesper_chain_start("chains")));
}

static int take(void) {
    return oracle_checkpoint(&oracle, false, &made);
}

static pthread_t start(void* (*function)(void*), void* argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, function, argument) == 0);
    return thread;
}

static void set_limit(int resource, rlim_t value) {
    struct rlimit limit;
    CHECK(getrlimit(resource, &limit) == 0);
    limit.rlim_cur = value < limit.rlim_max ? value : limit.rlim_max;
    CHECK(setrlimit(resource, &limit) == 0);
}

static void file_too_big(void) {
    begin();
    CHECK(take() == 0);
    *objects[100] = 1;
    set_limit(RLIMIT_FSIZE, 512);
    CHECK(take() == EFBIG);
    set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
    *objects[200] = 2;
    CHECK(take() == 0 && !made.whole && made.heap_bytes == 2048);
}

static void compare_objects(void) {
    for (size_t i = 0; i < COUNT(objects); i++)
        CHECK(*(const char*)oracle_copied_from(objects[i]) == (char)i);
}

// There is no address space for the new aliases, so they stay parted.
static void cannot_join(void) {
    begin();
    CHECK(take() == 0);
    pid_t child = fork();
    if (!child)
        _exit(0);
    CHECK(status_of(child) == 0);
    for (size_t i = 0; i < COUNT(objects); i++)
        *objects[i] = (char)i;
    oracle.inspect = compare_objects;
    set_limit(RLIMIT_AS, 0);
    CHECK(take() == 0);
    struct vesper_heap_counters counters;
    vesper_heap_count(&counters);
    CHECK(counters.parted_regions == 1);
    set_limit(RLIMIT_AS, RLIM_INFINITY);
    CHECK(take() == 0);
}

static void guard_page(void) {
    begin();
    char* stack = valloc(3 * PAGE);
    CHECK(stack);
    for (size_t i = 0; i < 3; i++)
        memset(stack + i * PAGE, 'a' + (int)i, PAGE);
    CHECK(mprotect(stack + PAGE, PAGE, PROT_NONE) == 0);
    CHECK(vesper_checkpoint(oracle.chain, NULL, NULL) == 0);
}

static void* sleep_unbroken(void* pipe_end) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    CHECK(usleep(100000) == 0);
    CHECK(poll(&(struct pollfd){*(int*)pipe_end, POLLIN, 0}, 1, -1) == 1);
    return NULL;
}

static void* do_nothing(void* unused) {
    return unused;
}

static void* come_and_go(void* unused) {
    while (!finished)
        pthread_join(start(do_nothing, NULL), NULL);
    return unused;
}

static atomic_int signals_taken;

static void count_signal(int number) {
    (void)number;
    signals_taken++;
}

static void* signal_self(void* unused) {
    for (int sent = 1; !finished; sent++) {
        raise(SIGRTMIN);
        (*objects[sent % COUNT(objects)])++;
        CHECK(signals_taken == sent);
    }
    return unused;
}

static void undisturbed(void) {
    begin();
    int ends[2];
    CHECK(pipe(ends) == 0);
    signal(SIGRTMIN, count_signal);
    pthread_t threads[] = {start(sleep_unbroken, ends), start(come_and_go, NULL),
                           start(signal_self, NULL)};
    for (int i = 0; i < 20; i++) {
        usleep(8000);
        CHECK(take() == 0);
    }
    finished = true;
    close(ends[1]);
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    CHECK(waitpid(-1, NULL, WNOHANG | __WALL) == -1 && errno == ECHILD);
}

static volatile pid_t idler;

static void* idle(void* unused) {
    idler = gettid();
    while (!finished)
        usleep(1000);
    return unused;
}

static void debugged(void) {
    begin();
    CHECK(take() == 0);
    pthread_t thread = start(idle, NULL);
    while (!idler)
        usleep(1000);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    pid_t debugger = fork();
    if (!debugger) {
        CHECK(ptrace(PTRACE_SEIZE, idler, NULL, NULL) == 0);
        _exit(raise(SIGSTOP));
    }
    CHECK(waitpid(debugger, NULL, WUNTRACED) == debugger);
    *objects[0] = 1;
    int error = take();
    kill(debugger, SIGCONT);
    CHECK(status_of(debugger) == 0 && error == EPERM && take() == 0);
    finished = true;
    pthread_join(thread, NULL);
}

static void* outlive(void* first) {
    pthread_join(*(pthread_t*)first, NULL);
    if (oracle.chain) {
        start(idle, NULL);
        CHECK(take() == 0);
        finished = true;
    }
    puts("passed");
    return NULL;
}

static void end_first_thread(void) {
    static pthread_t first;
    first = pthread_self();
    start(outlive, &first);
    pthread_exit(NULL);
}

static void first_thread_gone(void) {
    begin();
    end_first_thread();
}

int main(int count, char** words) {
    static const struct test_case cases[] = {
        {"file-too-big", file_too_big},
        {"cannot-join", cannot_join},
        {"guard-page", guard_page},
        {"undisturbed", undisturbed},
        {"debugged", debugged},
        {"first-thread-gone", first_thread_gone},
        {"end-first-thread", end_first_thread},
    };
    return run_case(cases, COUNT(cases), words[count - 1]);
}
