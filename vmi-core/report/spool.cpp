#include "report/spool.hpp"

#include <cerrno>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <fcntl.h>
#include <mutex>
#include <poll.h>
#include <sys/stat.h>

#include "base/error.hpp"
#include "base/handle.hpp"

namespace vesper {

struct Spool::Queue {
    Sink sink;
    std::mutex lock;
    std::condition_variable changed;
    std::deque<std::pair<std::shared_ptr<Source>, std::string>> items;
    std::atomic<size_t> size = 0;
    bool closing = false;

    void run() {
        std::unique_lock held(lock);
        while (changed.wait(held, [&] { return closing || !items.empty(); }), !items.empty()) {
            const auto& [source, text] = items.front();
            held.unlock();
            source->dropped += sink(text) ? 0 : 1;
            source->queued -= text.size();
            size -= text.size();
            held.lock();
            items.pop_front();
            changed.notify_all();
        }
    }
};

Spool::Spool(Sink sink) : queue_(std::make_shared<Queue>()) {
    queue_->sink = std::move(sink);
    thread_ = std::thread([queue = queue_] { queue->run(); });
}

Spool::~Spool() {
    std::unique_lock held(queue_->lock);
    queue_->closing = true;
    queue_->changed.notify_all();
    const bool done = queue_->changed.wait_for(held, std::chrono::seconds(2),
                                               [&] { return queue_->items.empty(); });
    held.unlock();
    done ? thread_.join() : thread_.detach();
}

void Spool::push(const std::shared_ptr<Source>& source, std::string text) {
    if (source->queued >= share || queue_->size >= limit) {
        source->dropped++;
        return;
    }
    source->queued += text.size();
    queue_->size += text.size();
    const std::scoped_lock held(queue_->lock);
    queue_->items.emplace_back(source, std::move(text));
    queue_->changed.notify_all();
}

// A descriptor that appends cannot be read, so the file is opened again.
static bool ends_in_half_a_line(int descriptor) {
    struct stat status {};
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0) {
        return false;
    }
    const Handle file(
        open(fmt::format("/proc/self/fd/{}", descriptor).c_str(), O_RDONLY | O_CLOEXEC));
    char last = '\0';
    return pread(file.get(), &last, 1, status.st_size - 1) != 1 || last != '\n';
}

Spool::Sink line_writer(int descriptor) {
    // A full disk or a crash may leave half a line, which must not spoil the next.
    return [descriptor, torn = ends_in_half_a_line(descriptor)](const std::string& text) mutable {
        const std::string line = (torn ? "\n" : "") + text + '\n';
        for (size_t done = 0; done < line.size();) {
            const ssize_t part = write(descriptor, &line[done], line.size() - done);
            if (pollfd room{descriptor, POLLOUT, 0}; part < 0 && errno == EAGAIN) {
                poll(&room, 1, -1);
            } else if (part <= 0) {
                return false;
            } else {
                done += part;
                torn = line[done - 1] != '\n';
            }
        }
        return true;
    };
}

Spool::Sink file_writer(const std::string& path) {
    const auto open_it = [path] {
        return Handle(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC,
                           S_IRUSR | S_IWUSR | S_IRGRP));
    };
    const auto file = std::make_shared<Handle>(open_it());
    if (!*file) {
        throw Error("{}: cannot write alerts there: {}", path, std::strerror(errno));
    }
    return [=, write = line_writer(file->get())](const std::string& text) mutable {
        struct stat ours {};
        struct stat named {};
        const bool moved = fstat(file->get(), &ours) == 0 && S_ISREG(ours.st_mode) &&
                           (stat(path.c_str(), &named) != 0 || named.st_ino != ours.st_ino ||
                            named.st_dev != ours.st_dev);
        if (Handle fresh = moved ? open_it() : Handle{}) {
            *file = std::move(fresh);
            write = line_writer(file->get());
        }
        if (moved && fstat(file->get(), &ours) == 0 && ours.st_nlink == 0) {
            errno = ENOENT; // It has been deleted, and there can be no new one.
            return false;
        }
        return write(text);
    };
}

} // namespace vesper
