#include "base/sockets.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <linux/memfd.h>
#include <memory>
#include <netdb.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "base/error.hpp"

namespace vesper {
namespace {

constexpr off_t body_limit = 256 << 20;

// A header for some bytes and one descriptor.
struct Envelope {
    explicit Envelope(iovec bytes) : bytes(bytes) {}

    iovec bytes;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr header{.msg_iov = &bytes,
                  .msg_iovlen = 1,
                  .msg_control = control.data(),
                  .msg_controllen = control.size()};
};

} // namespace

SocketAddress SocketAddress::of_path(const std::string& path) {
    sockaddr_un address{.sun_family = AF_UNIX};
    if (path.size() >= sizeof address.sun_path) {
        throw Error("{}: a socket's path may have {} bytes at most", path,
                    sizeof address.sun_path - 1);
    }
    path.copy(address.sun_path, path.size());
    SocketAddress result{.size = sizeof address};
    std::memcpy(&result.storage, &address, sizeof address);
    return result;
}

std::pair<std::string, std::string> split_host(const std::string& text, const char* usual_port) {
    const size_t colon = text.find(':', text.starts_with('[') ? text.find(']') : 0);
    std::string host = text.substr(0, colon);
    std::erase_if(host, [](char letter) { return letter == '[' || letter == ']'; });
    const std::string port = colon == std::string::npos ? usual_port : text.substr(colon + 1);
    if (host.empty() || port.size() > 5 || port.find_first_not_of("0123456789") != port.npos ||
        std::atoi(port.c_str()) == 0 || std::atoi(port.c_str()) > UINT16_MAX) {
        throw Error("{:?} is not HOST:PORT, with a port from 1 to 65535", text);
    }
    return {host, port};
}

std::vector<SocketAddress> SocketAddress::of_host(const std::string& text, const char* usual_port) {
    const auto [host, port] = split_host(text, usual_port);
    const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* first = nullptr;
    if (const int failure = getaddrinfo(host.c_str(), port.c_str(), &hints, &first)) {
        throw Error("{}: {}", host, gai_strerror(failure));
    }
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> tidy(first, freeaddrinfo);
    std::vector<SocketAddress> all;
    for (const addrinfo* one = first; one != nullptr; one = one->ai_next) {
        all.push_back({.size = one->ai_addrlen});
        std::memcpy(&all.back().storage, one->ai_addr, one->ai_addrlen);
    }
    return all;
}

Handle SocketAddress::connect(int type, int seconds) const {
    Handle made(socket(storage.ss_family, type | SOCK_CLOEXEC, 0));
    const timeval patience{seconds, 0};
    for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
        setsockopt(made.get(), SOL_SOCKET, option, &patience, sizeof patience);
    }
    return ::connect(made.get(), get(), size) == 0 ? std::move(made) : Handle{};
}

Handle SocketAddress::listen(int type) const {
    Handle made(socket(storage.ss_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const int on = 1;
    setsockopt(made.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    fchmod(made.get(), S_IRUSR | S_IWUSR); // A Unix socket's file is then never more open.
    return bind(made.get(), get(), size) == 0 && ::listen(made.get(), SOMAXCONN) == 0
               ? std::move(made)
               : Handle{};
}

bool send_message(int socket, std::string_view head, std::string_view body) {
    Envelope envelope({const_cast<char*>(head.data()), head.size()});
    // XenServer's C library has no wrapper for this.
    const Handle file(body.empty() ? -1 : int(syscall(SYS_memfd_create, "message", MFD_CLOEXEC)));
    if (body.empty()) {
        envelope.header.msg_controllen = 0;
    } else if (write(file.get(), body.data(), body.size()) == ssize_t(body.size())) {
        cmsghdr* permissions = CMSG_FIRSTHDR(&envelope.header);
        *permissions = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        const int descriptor = file.get();
        std::memcpy(CMSG_DATA(permissions), &descriptor, sizeof descriptor);
    } else {
        return false;
    }
    return sendmsg(socket, &envelope.header, MSG_NOSIGNAL) >= 0;
}

std::optional<Message> receive_message(int socket) {
    errno = 0;
    const ssize_t size = recv(socket, nullptr, 0, MSG_PEEK | MSG_TRUNC);
    if (size <= 0) {
        return std::nullopt;
    }
    Message message{std::string(size, '\0')};
    Envelope envelope({message.head.data(), message.head.size()});
    if (recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC) != size) {
        return std::nullopt;
    }
    if (const cmsghdr* permissions = CMSG_FIRSTHDR(&envelope.header)) {
        int descriptor = -1;
        std::memcpy(&descriptor, CMSG_DATA(permissions), sizeof descriptor);
        const Handle file(descriptor);
        message.body.resize(std::clamp<off_t>(lseek(file.get(), 0, SEEK_END), 0, body_limit));
        message.body.resize(
            std::max<ssize_t>(0, pread(file.get(), message.body.data(), message.body.size(), 0)));
    }
    return message;
}

} // namespace vesper
