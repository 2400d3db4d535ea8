#include "daemon/control_server.hpp"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <sys/stat.h>

#include <spdlog/spdlog.h>

#include "base/error.hpp"

namespace vesper {
namespace {

constexpr auto patience = std::chrono::seconds(10);
constexpr ptrdiff_t caller_limit = 16; // Of each kind, so that the network cannot crowd out root.
constexpr size_t http_request_limit = 8192;

bool is_root(const Handle& socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == 0;
}

void send_http(const Handle& socket, std::string_view status, std::string_view body) {
    const std::string reply =
        fmt::format("HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                    "Content-Length: {}\r\nConnection: close\r\n\r\n{}",
                    status, body.size(), body);
    // With room for all of it, the kernel does the waiting.
    const int room = int(reply.size()) + 65536;
    setsockopt(socket.get(), SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof room);
    send(socket.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
}

enum class Progress { more, whole, over };

Progress read_scrape(ControlServer::Call& call) {
    std::string& text = call.request.body;
    std::array<char, http_request_limit> bytes{};
    const ssize_t size = recv(call.socket.get(), bytes.data(), bytes.size() - text.size(), 0);
    if (size <= 0) {
        return size < 0 && errno == EAGAIN ? Progress::more : Progress::over;
    }
    if (text.append(bytes.data(), size).find("\r\n\r\n") == std::string::npos) {
        return Progress::more;
    }
    if (!text.starts_with("GET /metrics ") && !text.starts_with("GET /metrics?")) {
        send_http(call.socket, "404 Not Found", "Only GET /metrics is served.\n");
        return Progress::over;
    }
    call.request = {"metrics"};
    return Progress::whole;
}

Progress read_request(ControlServer::Call& call) {
    auto message = receive_message(call.socket.get());
    if (!message) {
        return errno == EAGAIN ? Progress::more : Progress::over;
    }
    call.request = std::move(*message);
    return Progress::whole;
}

} // namespace

ControlServer::ControlServer(std::string socket, const std::string& metrics)
    : path_(std::move(socket)) {
    if (!metrics.empty()) {
        const bool only_port = metrics.find_first_not_of("0123456789") == std::string::npos;
        metrics_ = SocketAddress::of_host(only_port ? "127.0.0.1:" + metrics : metrics)
                       .at(0)
                       .listen(SOCK_STREAM);
        if (!metrics_) {
            throw Error("cannot serve metrics at {}: {}", metrics, std::strerror(errno));
        }
    }
    const SocketAddress address = SocketAddress::of_path(path_);
    // Several may run on one host, each with --guest.
    if (address.connect(SOCK_SEQPACKET, 1)) {
        spdlog::warn("{}: another vesperd answers there, so `vesper` cannot reach this one; give "
                     "each its own --socket",
                     path_);
        return;
    }
    if (std::error_code ignored; std::filesystem::is_socket(path_, ignored)) {
        unlink(path_.c_str());
    }
    mkdir(std::filesystem::path(path_).parent_path().c_str(), S_IRWXU);
    control_ = address.listen(SOCK_SEQPACKET);
    if (!control_) {
        throw Error("{}: cannot listen there: {}", path_, std::strerror(errno));
    }
}

ControlServer::~ControlServer() {
    if (control_) {
        unlink(path_.c_str());
    }
}

void ControlServer::Call::answer(std::string_view body) const {
    if (by_http) {
        send_http(socket, "200 OK", body);
    } else {
        send_message(socket.get(), "ok", body);
    }
}

void ControlServer::Call::refuse(std::string_view why) const {
    send_message(socket.get(), "error", why);
}

void ControlServer::add_waits(std::vector<pollfd>& waits) const {
    waits.push_back({control_.get(), POLLIN, 0});
    waits.push_back({metrics_.get(), POLLIN, 0});
    for (const Call& call : arriving_) {
        waits.push_back({call.socket.get(), POLLIN, 0});
    }
}

void ControlServer::admit(const Handle& listener, bool by_http) {
    Handle socket(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket || !(by_http || is_root(socket))) {
        return;
    }
    if (std::ranges::count(arriving_, by_http, &Call::by_http) == caller_limit) {
        arriving_.erase(std::ranges::find(arriving_, by_http, &Call::by_http));
    }
    arriving_.push_back({std::move(socket), by_http});
}

std::list<ControlServer::Call> ControlServer::take_calls() {
    admit(control_, false);
    admit(metrics_, true);
    std::list<Call> whole;
    for (auto next = arriving_.begin(); next != arriving_.end();) {
        const auto call = next++;
        const Progress progress = call->by_http ? read_scrape(*call) : read_request(*call);
        if (progress == Progress::whole) {
            whole.splice(whole.end(), arriving_, call);
        } else if (progress == Progress::over || Clock::now() - call->since > patience) {
            arriving_.erase(call);
        }
    }
    return whole;
}

} // namespace vesper
