// A chain as its process sees it: the folder, the log, and the order of a checkpoint's steps.
#include "../heap/changes.h"
#include "../heap/lock.h"
#include "../heap/pause.h"
#include "writer.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <vesper/checkpoint.h>

#define UNFINISHED "unfinished.tmp"

struct vesper_chain {
    pid_t process;
    pthread_mutex_t mutex;
    int folder;
    struct vesper_log* log;
    bool needs_whole;
    struct link_header next; // What is known of the next link before it is begun.
    char path[PATH_MAX];
    struct writer writer;
};

// The heap remembers changes for one chain. A child finds its parent's number here, not its own.
static _Atomic pid_t process_with_chain;

static int sync_parent(int folder) {
    int parent = openat(folder, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (parent < 0)
        return errno == EACCES ? 0
                               : errno; // One may be allowed to add to a folder but not read it.
    int error = fsync(parent) == 0 ? 0 : errno;
    close(parent);
    return error;
}

static int make_outer_folder(const char* path) {
    if (mkdir(path, 0700) != 0)
        return errno == EEXIST ? 0 : errno;
    int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return errno;
    int error = sync_parent(folder);
    close(folder);
    return error;
}

// It is always new, so no other run or process can be writing there.
static int make_folder(struct vesper_chain* chain, const char* outer) {
    uint8_t* id = chain->next.chain;
    if (TEMP_FAILURE_RETRY(getrandom(id, sizeof chain->next.chain, 0)) < 0)
        return errno;
    if (snprintf(chain->path, sizeof chain->path, "%s/%lld-%d-%02x%02x%02x%02x", outer,
                 (long long)time(NULL), chain->process, id[0], id[1], id[2],
                 id[3]) >= (int)sizeof chain->path)
        return ENAMETOOLONG;
    int error = make_outer_folder(outer);
    if (error)
        return error;
    if (mkdir(chain->path, 0700) != 0)
        return errno;
    chain->folder = open(chain->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    error = chain->folder < 0 ? errno : sync_parent(chain->folder);
    if (error)
        rmdir(chain->path);
    return error;
}

EXPORT struct vesper_chain* vesper_chain_start(const char* folder) {
    pid_t process = getpid();
    if (atomic_exchange(&process_with_chain, process) == process) {
        errno = EBUSY;
        return NULL;
    }
    struct vesper_chain* chain = map_pages(sizeof *chain);
    if (!chain) {
        process_with_chain = 0;
        return NULL;
    }
    chain->process = process;
    chain->folder = -1;
    chain->needs_whole = true;
    chain->next = (struct link_header){.magic = LINK_MAGIC, .version = LINK_VERSION, .sequence = 1};
    pthread_mutex_init(&chain->mutex, NULL);
    int error = make_folder(chain, folder);
    if (!error)
        return chain;
    vesper_chain_stop(chain);
    errno = error;
    return NULL;
}

EXPORT const char* vesper_chain_path(const struct vesper_chain* chain) {
    return chain->path;
}

// Tells the heap what has been written. Without an unbroken log, that is everything.
static void consult_log(struct vesper_chain* chain, struct vesper_checkpoint* result) {
    struct vesper_written written = {.everything = true};
    if (chain->log && vesper_log_collect(chain->log, &written) != 0) {
        result->log_error = errno;
        written.everything = true;
        vesper_log_stop(chain->log);
        chain->log = NULL;
    }
    chain->needs_whole |= written.everything != 0;
    result->whole |= chain->needs_whole;
    result->log_pages = changes_note(result->whole ? NULL : &written);
}

static int capture(struct vesper_chain* chain, int file,
                   const struct vesper_checkpoint_options* options,
                   struct vesper_checkpoint* result) {
    struct pause pause;
    heap_lock();
    int error = pause_begin(&pause);
    if (error) {
        heap_unlock();
        return error;
    }
    changes_prepare();
    consult_log(chain, result);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct link_header* header = &chain->writer.header;
    *header = chain->next;
    header->flags = result->whole ? LINK_WHOLE : 0;
    header->time = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
    error = writer_capture(&chain->writer, file);
    if (!error && options->while_stopped)
        options->while_stopped(options->context);
    pause_end(&pause);
    heap_unlock();
    return error;
}

// If only the last step fails, the link is sound but may not last. The next replaces it, with more.
static int publish(const struct vesper_chain* chain) {
    char name[LINK_NAME_SIZE];
    snprintf(name, sizeof name, LINK_NAME, chain->next.sequence);
    if (renameat(chain->folder, UNFINISHED, chain->folder, name) != 0 || fsync(chain->folder) != 0)
        return errno;
    return 0;
}

static int add_link(struct vesper_chain* chain, const struct vesper_checkpoint_options* options,
                    struct vesper_checkpoint* result) {
    // Vesper may have come since the last try.
    if (!chain->log) {
        chain->needs_whole = true;
        chain->log = vesper_log_start(0, 0);
        result->log_error = chain->log ? 0 : errno;
    }
    unlinkat(chain->folder, UNFINISHED, 0);
    int file = openat(chain->folder, UNFINISHED, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return errno;
    int error = capture(chain, file, options, result);
    if (!error)
        error = writer_seal(&chain->writer, file);
    if (close(file) != 0 && !error)
        error = errno;
    if (!error)
        error = publish(chain);
    if (error) {
        unlinkat(chain->folder, UNFINISHED, 0);
        return error;
    }

    heap_lock();
    changes_saved();
    heap_unlock();
    const struct link_header* header = &chain->writer.header;
    chain->needs_whole = false;
    chain->next.previous_checksum = header->header_checksum;
    result->sequence = chain->next.sequence++;
    result->heap_bytes = header->data_bytes;
    result->file_bytes = link_data_offset(header) + header->data_bytes;
    return 0;
}

EXPORT int vesper_checkpoint(struct vesper_chain* chain,
                             const struct vesper_checkpoint_options* options,
                             struct vesper_checkpoint* result) {
    if (chain->process != getpid()) {
        errno = ECHILD;
        return -1;
    }
    // Copies, since the caller's may be in the heap, which must not change during the pause.
    struct vesper_checkpoint_options chosen = {0};
    if (options)
        chosen = *options;
    struct vesper_checkpoint made = {.whole = chosen.whole != 0};
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&chain->mutex);
    int error = add_link(chain, &chosen, &made);
    pthread_mutex_unlock(&chain->mutex);
    pthread_setcancelstate(cancel_state, NULL);
    if (error) {
        errno = error;
        return -1;
    }
    if (result)
        *result = made;
    return 0;
}

EXPORT void vesper_chain_stop(struct vesper_chain* chain) {
    if (!chain)
        return;
    if (chain->log)
        vesper_log_stop(chain->log);
    if (chain->folder >= 0)
        close(chain->folder);
    if (chain->process == getpid())
        process_with_chain = 0;
    writer_free(&chain->writer);
    munmap(chain, sizeof *chain);
}
