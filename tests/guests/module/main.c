// A module for the lab's own Linux guest, which runs one route for each ioctl of /proc/intruder.
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/uaccess.h>

#include "module.h"

// ENTRIES CHANGES ADDRESS. Flips a bit that nothing reads, so many times in each entry.
static void age_entries(struct request* request) {
    static word* entries[MOST_AGED];
    const word count = min_t(word, request->arguments[0], MOST_AGED);
    for (word i = 0; i < count; i++) {
        entries[i] = entry_for(request->arguments[2] + i * PAGE_SIZE);
    }
    const word start = rdtsc();
    for (word change = 0; change < request->arguments[1]; change++) {
        for (word i = 0; i < count; i++) {
            WRITE_ONCE(*entries[i], *entries[i] ^ BIT_ULL(52));
        }
    }
    request->value = rdtsc() - start;
}

static const struct route module_routes[] = {
    {"restore-entries", restore_entries},
    {"age-entries", age_entries},
    {"exchange", exchange},
    {"send-nmis", send_nmis},
    {"count-landings", count_landings},
    {0, 0},
};

word* table_at(word physical) {
    return __va(physical);
}

static long on_ioctl(struct file* file, unsigned command, unsigned long argument) {
    struct request __user* theirs = (void __user*)argument;
    struct request request;
    if (command != INTRUDER_RUN || copy_from_user(&request, theirs, sizeof request)) {
        return -EINVAL;
    }
    request.route[sizeof request.route - 1] = 0;
    const int known = strcmp(request.route, "store") == 0
                          ? store(&request)
                          : run_route(module_routes, &request) || run_in_kernel(&request);
    return known && !copy_to_user(theirs, &request, sizeof request) ? 0 : -EINVAL;
}

static int __init start(void) {
    static const struct proc_ops operations = {.proc_ioctl = on_ioctl};
    return proc_create("intruder", 0600, NULL, &operations) ? 0 : -ENOMEM;
}

module_init(start);
MODULE_LICENSE("Dual MIT/GPL");
