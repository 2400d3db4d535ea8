// A thread cannot trace its own process, so a short-lived process that shares our memory does it.
// When that is killed the kernel lets every thread go, with any signal that it was about to take.
#include "pause.h"

#include "base.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/single_threaded.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 10, STACK_SIZE = 32768 };
enum stage { CREATED, STARTED, FINISHED };

struct job {
    pid_t process, caller;
    int tasks; // /proc/self/task
    atomic_int stage;
    int error;
};

static int open_tasks(void) {
    return (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/task",
                        O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

// The first thread stays listed, as a zombie, until the last has ended.
static bool has_ended(int tasks, pid_t thread) {
    char text[128];
    snprintf(text, sizeof text, "%d/stat", thread);
    int file = (int)syscall(SYS_openat, tasks, text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return errno == ENOENT || errno == ESRCH;
    long length = syscall(SYS_read, file, text, sizeof text - 1);
    close_quietly(file);
    if (length <= 0)
        return true;
    text[length] = '\0';
    const char* name_end = strrchr(text, ')');
    return name_end && name_end[1] && (name_end[2] == 'Z' || name_end[2] == 'X');
}

size_t live_threads(void) {
    if (__libc_single_threaded)
        return 1;
    int tasks = open_tasks();
    if (tasks < 0)
        return 0;
    // In this order, since a thread that has ended can start no other. Two links are "." and "..".
    size_t surplus = has_ended(tasks, getpid()) ? 3 : 2;
    struct stat status;
    size_t count = fstat(tasks, &status) == 0 ? status.st_nlink - surplus : 0;
    close_quietly(tasks);
    return count;
}

// WNOWAIT leaves a signal that the thread stopped for, so that it is delivered afterwards.
static bool await(pid_t thread, int flags) {
    siginfo_t info;
    return syscall(SYS_waitid, P_PID, thread, &info, WSTOPPED | WEXITED | WNOWAIT | __WALL | flags,
                   NULL) == 0;
}

static int stop_thread(const struct job* job, pid_t thread, bool* settled) {
    if (await(thread, WNOHANG))
        return 0;
    if (syscall(SYS_tgkill, job->process, thread, 0) == 0 &&
        ptrace(PTRACE_SEIZE, thread, NULL, NULL) == 0) {
        *settled = false;
        ptrace(PTRACE_INTERRUPT, thread, NULL, NULL);
        return await(thread, 0) ? 0 : errno;
    }
    int error = errno;
    if (!has_ended(job->tasks, thread))
        return error;
    // It may have started another first, or made the listing skip one.
    if (thread != job->process)
        *settled = false;
    return 0;
}

static int stop_listed(const struct job* job, bool* settled) {
    _Alignas(struct dirent64) char entries[2048];
    bool saw_caller = false;
    lseek(job->tasks, 0, SEEK_SET);
    ssize_t length;
    while ((length = getdents64(job->tasks, entries, sizeof entries)) > 0)
        for (ssize_t at = 0; at < length;) {
            const struct dirent64* entry = (const struct dirent64*)(entries + at);
            at += entry->d_reclen;
            pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
            saw_caller |= thread == job->caller;
            int error = thread && thread != job->caller ? stop_thread(job, thread, settled) : 0;
            if (error)
                return error;
        }
    if (length < 0)
        return errno;
    return saw_caller || !*settled ? 0 : ESRCH; // /proc is of another PID namespace.
}

static void advance(struct job* job, enum stage stage) {
    job->stage = stage;
    syscall(SYS_futex, &job->stage, FUTEX_WAKE_PRIVATE, 1);
}

// It has the caller's thread-local storage. So the caller does not look at errno until it finishes.
static int trace(void* argument) {
    struct job* job = argument;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != job->process)
        return 0;
    while (job->stage == CREATED)
        syscall(SYS_futex, &job->stage, FUTEX_WAIT_PRIVATE, CREATED, NULL);
    // There are two passes at least: a first thread that ends in one may leave a new thread behind.
    bool settled = false;
    for (int pass = 0; !job->error && (pass < 2 || !settled); pass++) {
        settled = true;
        job->error = stop_listed(job, &settled);
    }
    advance(job, FINISHED);
    for (;;)
        syscall(SYS_pause);
}

static void dismiss(pid_t tracer) {
    kill(tracer, SIGKILL);
    while (waitpid(tracer, NULL, __WCLONE) < 0 && errno == EINTR)
        ;
}

static int run_tracer(struct pause* pause, int tasks, bool invite) {
    static _Alignas(16) char stack[STACK_SIZE];
    static struct job job;
    job = (struct job){.process = getpid(), .caller = gettid(), .tasks = tasks};
    // With no exit signal, the program's own SIGCHLD handler and wait do not see it.
    pid_t tracer =
        clone(trace, stack + sizeof stack, CLONE_VM | CLONE_FILES | CLONE_UNTRACED, &job);
    if (tracer < 0)
        return errno;
    if (invite)
        prctl(PR_SET_PTRACER, tracer);
    advance(&job, STARTED);

    struct timespec deadline, now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    deadline = (struct timespec){.tv_sec = now.tv_sec + PATIENCE_SECONDS + 1};
    while (job.stage != FINISHED && now.tv_sec < deadline.tv_sec) {
        syscall(SYS_futex, &job.stage, FUTEX_WAIT_BITSET_PRIVATE, STARTED, &deadline, NULL,
                FUTEX_BITSET_MATCH_ANY);
        clock_gettime(CLOCK_MONOTONIC, &now);
    }
    int error = job.stage == FINISHED ? job.error : ETIMEDOUT;
    if (error)
        dismiss(tracer);
    else
        pause->tracer = tracer;
    return error;
}

// After unshare(CLONE_NEWPID) the tracer could not see us, and its end would be the namespace's.
static bool children_go_elsewhere(void) {
    struct stat ours, theirs;
    return stat("/proc/thread-self/ns/pid", &ours) == 0 &&
           (stat("/proc/thread-self/ns/pid_for_children", &theirs) != 0 ||
            ours.st_ino != theirs.st_ino);
}

static int stop_others(struct pause* pause) {
    if (children_go_elsewhere())
        return EPERM;
    int tasks = open_tasks();
    if (tasks < 0)
        return errno;
    // Yama wants an invitation. That replaces any that the program has made, so try without first.
    int error = run_tracer(pause, tasks, false);
    if (error == EPERM)
        error = run_tracer(pause, tasks, true);
    close_quietly(tasks);
    return error;
}

int pause_begin(struct pause* pause) {
    pause->tracer = 0;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &pause->signals);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &pause->cancel_state);
    int error = live_threads() == 1 ? 0 : stop_others(pause);
    if (error)
        pause_end(pause);
    return error;
}

void pause_end(const struct pause* pause) {
    if (pause->tracer)
        dismiss(pause->tracer);
    pthread_setcancelstate(pause->cancel_state, NULL);
    pthread_sigmask(SIG_SETMASK, &pause->signals, NULL);
}
