// Every way that a program has of starting another. Each takes a command, and prints "no effect" if
// that cannot be started.
#include "standin.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

static void report_refusal(int error) {
    errno = error;
    MUST(error == EPERM);
    report(false);
}

static void replace(void) {
    execv(arguments[0], arguments);
    report_refusal(errno);
}

static void forked(void) {
    in_child(replace);
}

static void from_thread(void) {
    in_thread(replace);
}

static void spawn(void) {
    pid_t child = 0;
    const int error = posix_spawn(&child, arguments[0], NULL, NULL, arguments, environ);
    error != 0 ? report_refusal(error) : MUST(waitpid(child, NULL, 0) == child);
}

static void from_memory(void) {
    const int file = memfd_create("program", 0);
    MUST(sendfile(file, open(arguments[0], O_RDONLY), NULL, 1 << 24) > 0);
    fexecve(file, arguments, environ);
    report_refusal(errno);
}

const struct route child_routes[] = {
    {"exec", replace}, {"fork", forked},       {"thread", from_thread},
    {"spawn", spawn},  {"memfd", from_memory}, {NULL, NULL},
};
