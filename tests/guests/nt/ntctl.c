// Runs in dom0, and reaches the NT-shaped guest through its physical memory.
//
//   ntctl DOMID call COMMAND      sends stdin; prints the 32-bit result, then the output
//   ntctl DOMID read ADDRESS SIZE
//   ntctl DOMID write ADDRESS SIZE
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/mailbox.h"

enum { PAGE = 4096, STOPPED = 3 };

// Linux's struct privcmd_mmapbatch_v2, whose header needs Xen's own to compile.
typedef struct {
    unsigned count;
    uint16_t domain;
    void* address;
    const uint64_t* frames;
    int* errors;
} Batch;
#define MAP_BATCH _IOC(_IOC_NONE, 'P', 4, sizeof(Batch))

static void* map(uint16_t domain, uint64_t address, size_t size) {
    unsigned count = (address % PAGE + size + PAGE - 1) / PAGE;
    uint64_t* frames = calloc(count, sizeof *frames);
    int* errors = calloc(count, sizeof *errors);
    int privcmd = open("/dev/xen/privcmd", O_RDWR);
    char* memory = mmap(NULL, (size_t)count * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, privcmd, 0);
    if (!frames || !errors || memory == MAP_FAILED)
        err(1, "/dev/xen/privcmd");
    for (unsigned i = 0; i < count; i++)
        frames[i] = address / PAGE + i;
    if (ioctl(privcmd, MAP_BATCH, &(Batch){count, domain, memory, frames, errors}) < 0)
        err(1, "mapping domain %u", domain);
    for (unsigned i = 0; i < count; i++)
        if (errors[i])
            errx(1, "domain %u has no frame %#lx", domain, frames[i]);
    free(frames);
    free(errors);
    return memory + address % PAGE;
}

static int call(Mailbox* mailbox, const char* command) {
    snprintf(mailbox->command, sizeof mailbox->command, "%s", command);
    mailbox->input_size = fread(mailbox->input, 1, sizeof mailbox->input, stdin);
    if (getchar() != EOF)
        errx(1, "the input is too large for the mailbox");
    uint32_t request = __atomic_add_fetch(&mailbox->asked, 1, __ATOMIC_SEQ_CST);
    while (mailbox->answered != request && !mailbox->stopped)
        usleep(10000);
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    fwrite(&mailbox->result, sizeof mailbox->result, 1, stdout);
    fwrite(mailbox->output, 1, mailbox->output_size, stdout);
    return mailbox->stopped ? STOPPED : 0;
}

int main(int count, char** words) {
    if (count == 4 && !strcmp(words[2], "call"))
        return call(map(atoi(words[1]), MAILBOX_ADDRESS, sizeof(Mailbox)), words[3]);
    if (count != 5 || (strcmp(words[2], "read") != 0 && strcmp(words[2], "write") != 0))
        errx(2, "usage: ntctl DOMID call COMMAND | read ADDRESS SIZE | write ADDRESS SIZE");
    size_t size = strtoull(words[4], NULL, 0);
    void* memory = map(atoi(words[1]), strtoull(words[3], NULL, 0), size);
    if (!strcmp(words[2], "read"))
        return fwrite(memory, 1, size, stdout) != size;
    return fread(memory, 1, size, stdin) != size;
}
