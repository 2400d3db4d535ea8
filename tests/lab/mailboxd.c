// Runs the shell scripts that the host leaves on a raw disk, and writes their results back there.
// The first process of dom0 and of the guest. mailbox.py is the other end and has the layout.
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BLOCK = 4096, CHUNK = 256 * BLOCK, REPLY = 252 << 20 };
// Short enough not to be felt, long enough to add about 0.1% to another domain's measurements.
enum { POLL_MICROSECONDS = 100000 };

struct header {
    uint64_t sequence;
    uint64_t status;
    uint64_t sizes[2];
};

static _Alignas(BLOCK) char buffer[CHUNK];
static int disk;

static size_t whole_blocks(size_t size) {
    return (size + BLOCK - 1) / BLOCK * BLOCK;
}

static int fresh_file(const char* path) {
    unlink(path); // A background job may still hold the last one.
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    if (file < 0) {
        err(1, "%s", path);
    }
    return file;
}

static int receive(const char* path, off_t* at, size_t size) {
    int file = fresh_file(path);
    for (size_t done = 0; done < size; done += CHUNK) {
        size_t part = size - done < CHUNK ? size - done : CHUNK;
        if (pread(disk, buffer, whole_blocks(part), *at) < 0 ||
            pwrite(file, buffer, part, (off_t)done) != (ssize_t)part) {
            err(1, "receiving %s", path);
        }
        *at += (off_t)whole_blocks(part);
    }
    return file;
}

static size_t send_back(int file, off_t* at) {
    size_t size = 0;
    ssize_t part = CHUNK;
    while (part == CHUNK) {
        part = pread(file, buffer, CHUNK, (off_t)size);
        if (part < 0 || pwrite(disk, buffer, whole_blocks(part), *at) < 0) {
            err(1, "sending a result");
        }
        *at += (off_t)whole_blocks(part);
        size += part;
    }
    return size;
}

static int run_script(const int streams[3]) {
    pid_t child = fork();
    if (child < 0) {
        err(1, "fork");
    }
    if (child == 0) {
        for (int i = 0; i < 3; i++) {
            dup2(streams[i], i);
        }
        execl("/bin/sh", "sh", "/run/script", NULL);
        err(127, "/bin/sh");
    }
    int status = 0;
    while (wait(&status) != child) { // Orphans come to us too.
    }
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static void serve(struct header message) {
    off_t at = BLOCK;
    close(receive("/run/script", &at, message.sizes[0]));
    const int streams[3] = {receive("/run/stdin", &at, message.sizes[1]), fresh_file("/run/stdout"),
                            fresh_file("/run/stderr")};
    message.status = run_script(streams);
    at = REPLY + BLOCK;
    message.sizes[0] = send_back(streams[1], &at);
    message.sizes[1] = send_back(streams[2], &at);
    for (int i = 0; i < 3; i++) {
        close(streams[i]);
    }
    memcpy(buffer, &message, sizeof message);
    if (pwrite(disk, buffer, BLOCK, REPLY) < 0) {
        err(1, "replying");
    }
}

static struct header header_at(off_t at) {
    struct header header;
    if (pread(disk, buffer, BLOCK, at) < 0) {
        err(1, "reading the mailbox");
    }
    memcpy(&header, buffer, sizeof header);
    return header;
}

int main(int argc, char** argv) {
    if (argc != 2) {
        errx(2, "usage: mailboxd DISK");
    }
    disk = open(argv[1], O_RDWR | O_DIRECT | O_CLOEXEC);
    // What was answered before a reboot is not run again.
    for (uint64_t served = header_at(REPLY).sequence;; usleep(POLL_MICROSECONDS)) {
        const struct header request = header_at(0);
        if (request.sequence != served) {
            served = request.sequence;
            serve(request);
        }
        while (waitpid(-1, NULL, WNOHANG) > 0) {
        }
    }
}
