// Checkpoints for a program that knows nothing of them, asked for in its environment.
//
// A thread of ours writes them. It has a table of descriptors to itself, so the program can neither
// see nor close the log or the files, and its children do not inherit them.
#include "../heap/base.h"
#include "../heap/lock.h"
#include "../heap/pause.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <vesper/checkpoint.h>

enum { LONGEST_INTERVAL_MS = 1000000000, STACK_SIZE = 256 << 10, LAST_THREAD_POLL_US = 50000 };

static char folder[PATH_MAX];
static long interval_ms;
static struct stat first_stderr;
static pthread_key_t first_thread;

static struct {
    pid_t process;
    pthread_t thread;
    sem_t wake;
    atomic_bool asked, exiting;
    struct vesper_chain* chain;
    int last_error;
} worker;

// To keep standard error open would hold up whoever waits for its end. So it is borrowed for each
// message, unless the program has since put something else in its place.
static void complain(const char* what, int error) {
    int process = (int)syscall(SYS_pidfd_open, getpid(), 0);
    if (process < 0)
        return;
    int output = (int)syscall(SYS_pidfd_getfd, process, STDERR_FILENO, 0);
    close(process);
    if (output < 0)
        return;
    struct stat now;
    if (fstat(output, &now) == 0 && now.st_dev == first_stderr.st_dev &&
        now.st_ino == first_stderr.st_ino)
        say(output, "%s in %.300s: %s", what, folder, strerrordesc_np(error));
    close(output);
}

static void take_one(void) {
    if (!worker.chain)
        worker.chain = vesper_chain_start(folder);
    int error = worker.chain && vesper_checkpoint(worker.chain, NULL, NULL) == 0 ? 0 : errno;
    if (error && error != worker.last_error)
        complain(error == EPERM && worker.chain
                     ? "cannot stop the threads with ptrace, or cannot write, for a checkpoint"
                     : "cannot write a checkpoint",
                 error);
    worker.last_error = error;
}

// Returns false once the program is ending.
static bool await_turn(void) {
    struct timespec due;
    clock_gettime(CLOCK_MONOTONIC, &due);
    long nanoseconds = due.tv_nsec + interval_ms * 1000000;
    due = (struct timespec){due.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    while (!worker.exiting && !atomic_exchange(&worker.asked, false))
        if (!interval_ms)
            sem_wait(&worker.wake);
        else if (sem_clockwait(&worker.wake, CLOCK_MONOTONIC, &due) != 0 && errno == ETIMEDOUT)
            break;
    return !worker.exiting;
}

static void* work(void* unused) {
    pthread_setname_np(pthread_self(), "checkpoints");
    if (close_range(0, ~0U, CLOSE_RANGE_UNSHARE) != 0) {
        say(STDERR_FILENO, "no checkpoints: they need close_range, from Linux 5.9");
        return unused;
    }
    while (await_turn())
        take_one();
    take_one();
    return unused;
}

// The program's signals are for its own threads.
static int start_thread(pthread_t* thread, void* (*function)(void*), size_t stack_size) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack_size)
        pthread_attr_setstacksize(&attributes, stack_size);
    int error = pthread_create(thread, &attributes, function, NULL);
    if (error == EINVAL) // The program's thread-local storage does not fit.
        error = pthread_create(thread, NULL, function, NULL);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

static void* exit_when_last(void* unused) {
    (void)unused;
    while (live_threads() > 2)
        usleep(LAST_THREAD_POLL_US);
    exit(0);
}

// A program may end by ending each of its threads, and ours must not keep it alive. The worker
// cannot be the one to call exit, which flushes streams to descriptors that it does not have.
static void on_first_thread_end(void* unused) {
    (void)unused;
    pthread_t thread;
    if (live_threads())
        start_thread(&thread, exit_when_last, 0);
}

// A child starts afresh. The descriptors of its parent's chain were never in its table.
static void start_worker(void) {
    int saved = errno;
    memset(&worker, 0, sizeof worker);
    sem_init(&worker.wake, 0, 0);
    int error = start_thread(&worker.thread, work, STACK_SIZE);
    if (error) {
        say(STDERR_FILENO, "no checkpoints: cannot start a thread: %s", strerrordesc_np(error));
    } else {
        worker.process = getpid();
        heap_own_threads = 1;
        pthread_setspecific(first_thread, &worker);
    }
    errno = saved;
}

static void on_signal(int number) {
    (void)number;
    int saved = errno;
    worker.asked = true;
    sem_post(&worker.wake);
    errno = saved;
}

static const char* setting(const char* name) {
    const char* value = secure_getenv(name);
    return value && *value ? value : NULL;
}

static long parse_interval(const char* text) {
    char* unit;
    long count = strtol(text, &unit, 10);
    long scale = strcmp(unit, "ms") == 0 ? 1 : strcmp(unit, "s") == 0 ? 1000 : 0;
    if (count <= 0 || !scale || count > LONGEST_INTERVAL_MS / scale)
        bad_setting("VESPER_CHECKPOINT_INTERVAL", text, "a time such as 500ms or 30s, to 1000000s");
    return count * scale;
}

static int parse_signal(const char* text) {
    const char* name = strncmp(text, "SIG", 3) == 0 ? text + 3 : text;
    if (strcmp(name, "USR1") == 0)
        return SIGUSR1;
    if (strcmp(name, "USR2") == 0)
        return SIGUSR2;
    char* end;
    long number = strtol(text, &end, 10);
    if (*end || number < SIGRTMIN || number > SIGRTMAX)
        bad_setting("VESPER_CHECKPOINT_SIGNAL", text,
                    "USR1, USR2, or the number of a real-time signal");
    return (int)number;
}

// The program may change its working folder.
static void remember_folder(const char* path) {
    size_t length = path[0] != '/' && getcwd(folder, sizeof folder) ? strlen(folder) : 0;
    size_t room = sizeof folder - length;
    if ((path[0] != '/' && !length) ||
        (size_t)snprintf(folder + length, room, "%s%s", length ? "/" : "", path) >= room)
        bad_setting("VESPER_CHECKPOINT_DIR", path, "a folder with a full path of under 4096 bytes");
}

__attribute__((constructor)) static void start(void) {
    const char* path = setting("VESPER_CHECKPOINT_DIR");
    const char* interval = setting("VESPER_CHECKPOINT_INTERVAL");
    const char* signal_name = setting("VESPER_CHECKPOINT_SIGNAL");
    if (!path && (interval || signal_name))
        bad_setting("VESPER_CHECKPOINT_DIR", "", "a folder, as an interval or a signal is set");
    if (!path)
        return;
    remember_folder(path);
    interval_ms = interval ? parse_interval(interval) : 0;
    int number = signal_name ? parse_signal(signal_name) : 0;
    fstat(STDERR_FILENO, &first_stderr);
    if (pthread_key_create(&first_thread, on_first_thread_end) != 0 ||
        pthread_atfork(NULL, NULL, start_worker) != 0)
        die("cannot register handlers for checkpoints");
    start_worker();
    if (number)
        sigaction(number, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART},
                  NULL);
}

__attribute__((destructor)) static void finish(void) {
    // The child of a vfork has no worker. If a signal handler has called exit from within malloc,
    // the worker would wait for ever for the lock.
    if (worker.process != getpid() || heap_locked_by_caller())
        return;
    worker.exiting = true;
    sem_post(&worker.wake);
    pthread_join(worker.thread, NULL);
}
