#include "daemon/link.hpp"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utility>

#include "base/error.hpp"
#include "base/sockets.hpp"

namespace vesper {
namespace {

constexpr int buffer_size = 2 << 20;
constexpr int batch = 256; // So that one guest's flood leaves time for the others.

} // namespace

Link::Link() {
    std::array<int, 2> ends{};
    void* shared = mmap(nullptr, sizeof(WorkerStatus), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        const int cause = errno;
        munmap(shared, sizeof(WorkerStatus));
        throw Error("cannot start a worker: {}", std::strerror(cause));
    }
    worker_status_ = new (shared) WorkerStatus;
    own_ = ends[0];
    other_ = ends[1];
    setsockopt(other_, SOL_SOCKET, SO_SNDBUFFORCE, &buffer_size, sizeof buffer_size);
}

Link::~Link() {
    close(own_);
    close(other_);
    munmap(worker_status_, sizeof(WorkerStatus));
}

void Link::become_worker() {
    own_ = dup2(std::exchange(other_, -1), STDERR_FILENO + 1);
    // XenServer's dom0 has no closefrom(). One of these is the listing's own.
    const std::vector<std::filesystem::path> open(
        std::filesystem::directory_iterator("/proc/self/fd"), {});
    for (const std::filesystem::path& file : open) {
        if (const int number = std::stoi(file.filename()); number > own_) {
            close(number);
        }
    }
    // Libraries print their complaints, and must not wait for a reader either.
    dup2(own_, STDOUT_FILENO);
    dup2(own_, STDERR_FILENO);
}

void Link::become_supervisor() {
    close(std::exchange(other_, -1));
}

bool Link::send(Kind kind, std::string_view text, std::string_view body) const {
    return send_message(own_, char(kind) + std::string(text), body);
}

bool Link::receive(const Taker& take) const {
    for (int i = 0; i < batch; i++) {
        auto message = receive_message(own_);
        if (!message) {
            // A worker that ends without reading all of ours causes one error, before its last
            // words.
            return errno == EAGAIN || errno == ECONNRESET;
        }
        const std::string& head = message->head;
        if (uint8_t(head[0]) <= uint8_t(Kind::policy)) {
            take(Kind(head[0]), head.substr(1), std::move(message->body));
        } else if (const size_t end = head.find_last_not_of('\n'); end != std::string::npos) {
            take(Kind::log, head.substr(0, end + 1), {});
        }
    }
    return true;
}

} // namespace vesper
