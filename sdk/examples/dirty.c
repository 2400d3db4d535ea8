// dirty PID [SECONDS]: prints, each second, the pages that a process has written.
//
//   cc dirty.c $(pkg-config --cflags --libs vesper) -o dirty
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <vesper/log.h>

int main(int argc, char** argv) {
    if (argc < 2) {
        errx(2, "usage: dirty PID [SECONDS]");
    }
    struct vesper_log* log = vesper_log_start((pid_t)strtol(argv[1], NULL, 10), 0);
    if (!log) {
        err(1, "cannot log process %s", argv[1]);
    }
    for (long left = argc > 2 ? strtol(argv[2], NULL, 10) : 10; left > 0; left--) {
        sleep(1);
        struct vesper_written written;
        if (vesper_log_collect(log, &written) != 0) {
            err(1, "cannot collect");
        }
        puts(written.everything ? "any of:" : "written:");
        for (const struct vesper_run* run = written.runs; run < written.runs + written.count;
             run++) {
            printf("  %" PRIx64 "-%" PRIx64 "\n", run->start, run->start + run->length);
        }
    }
    vesper_log_stop(log);
}
