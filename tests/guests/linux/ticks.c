// ticks COMMAND...: runs it, and prints on standard error how many ticks it took.
#include <err.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include <x86intrin.h>

int main(int argc, char** argv) {
    pid_t child = 0;
    int status = 0;
    const unsigned long long start = __rdtsc();
    if (argc < 2 || posix_spawnp(&child, argv[1], NULL, NULL, argv + 1, environ) != 0) {
        errx(127, "usage: ticks COMMAND...");
    }
    waitpid(child, &status, 0);
    fprintf(stderr, "%llu\n", __rdtsc() - start);
    return status == 0 ? 0 : 1;
}
