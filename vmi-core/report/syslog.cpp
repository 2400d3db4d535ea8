#include "report/syslog.hpp"

#include <cerrno>
#include <cstring>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <syslog.h>

#include <fmt/chrono.h>

#include "base/error.hpp"

namespace vesper {
namespace {

constexpr int patience_seconds = 10;
constexpr size_t scheme_length = 6;
constexpr const char* usual_port = "514";
// For a host to say that nothing listens on a UDP port. We wait that long once a second at most.
constexpr int refusal_milliseconds = 100;
constexpr size_t unconfirmed_limit = 1024;

} // namespace

Syslog::Syslog(std::string target)
    : target_(std::move(target)), local_(target_.starts_with('/')),
      stream_(target_.starts_with("tcp://")) {
    if (local_) {
        SocketAddress::of_path(target_);
    } else if (stream_ || target_.starts_with("udp://")) {
        split_host(target_.substr(scheme_length), usual_port);
    } else {
        throw Error("syslog target {:?} is not udp://HOST[:PORT], tcp://HOST[:PORT] or the full "
                    "path of a socket",
                    target_);
    }
}

void Syslog::connect() {
    for (const SocketAddress& address :
         local_ ? std::vector{SocketAddress::of_path(target_)}
                : SocketAddress::of_host(target_.substr(scheme_length), usual_port)) {
        if (!socket_) {
            socket_ = address.connect(stream_ ? SOCK_STREAM : SOCK_DGRAM, patience_seconds);
        }
    }
    if (!socket_) {
        throw Error("{}: cannot reach it: {}", target_, std::strerror(errno));
    }
    // Or else a collector that has vanished would seem to take lines for a quarter of an hour.
    const unsigned milliseconds = 3 * patience_seconds * 1000;
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds, sizeof milliseconds);
}

void Syslog::send_line(const std::string& line) {
    errno = ETIMEDOUT;
    if (::send(socket_.get(), line.data(), line.size(), MSG_NOSIGNAL) != ssize_t(line.size())) {
        const int cause = errno;
        socket_ = {};
        throw Error("{}: cannot send to it: {}", target_, std::strerror(cause));
    }
}

void Syslog::check_for_refusal(int milliseconds) {
    if (pollfd state{socket_.get(), 0, 0}; poll(&state, 1, milliseconds) > 0) {
        int cause = 0;
        socklen_t size = sizeof cause;
        getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &cause, &size);
        socket_ = {};
        throw Error("{}: cannot send to it: {}", target_, std::strerror(cause));
    }
}

void Syslog::send(const Record& record) {
    // The first write to a connection that the collector has closed would succeed, and be lost.
    if (pollfd state{socket_.get(), POLLRDHUP, 0}; stream_ && poll(&state, 1, 0) > 0) {
        socket_ = {};
    }
    const bool fresh = !socket_;
    if (fresh) {
        connect();
        for (const std::string& line : unconfirmed_) {
            send_line(line);
        }
    }
    const int level = record.routine                                             ? LOG_INFO
                      : record.action == "audited" || record.action == "resumed" ? LOG_NOTICE
                                                                                 : LOG_WARNING;
    const std::string line =
        fmt::format("<{}>{:%b %e %T} {}vesperd: {}{}", LOG_LOCAL4 | level,
                    fmt::localtime(std::chrono::system_clock::to_time_t(record.time)),
                    local_ ? "" : host_name() + ' ', to_cef(record), stream_ ? "\n" : "");
    send_line(line);
    if (stream_ || local_) {
        return;
    }
    const auto now = std::chrono::steady_clock::now();
    if (fresh || now - confirmed_at_ > std::chrono::seconds(1) ||
        unconfirmed_.size() == unconfirmed_limit) {
        check_for_refusal(refusal_milliseconds);
        unconfirmed_.clear();
        confirmed_at_ = now;
    } else {
        check_for_refusal(0);
        unconfirmed_.push_back(line);
    }
}

} // namespace vesper
