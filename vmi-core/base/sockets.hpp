#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <sys/socket.h>
#include <vector>

#include "base/handle.hpp"

namespace vesper {

// HOST:PORT or [IPV6]:PORT, where the port may be left out if there is a usual one.
std::pair<std::string, std::string> split_host(const std::string& text, const char* usual_port);

struct SocketAddress {
    sockaddr_storage storage{};
    socklen_t size = 0;

    static SocketAddress of_path(const std::string& path);
    static std::vector<SocketAddress> of_host(const std::string& text, const char* usual_port = "");

    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
    // Each gives none on failure, with errno set. A connection waits for `seconds` at most, to be
    // made and in each call after that. A listening socket never waits.
    Handle connect(int type, int seconds) const;
    Handle listen(int type) const;
};

// For a Unix socket of type SOCK_SEQPACKET. The body travels as a file in memory, so a message of
// any size is sent whole or not at all, and neither side ever waits for the other half way.
struct Message {
    std::string head; // Never empty.
    std::string body;
};
bool send_message(int socket, std::string_view head, std::string_view body = {});
// With none, errno is EAGAIN unless the other side has gone.
std::optional<Message> receive_message(int socket);

} // namespace vesper
