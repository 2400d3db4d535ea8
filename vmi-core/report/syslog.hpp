#pragma once

#include <deque>

#include "base/sockets.hpp"
#include "report/record.hpp"

namespace vesper {

// Sends alerts to a collector, as CEF behind the BSD syslog header that SIEMs expect with it.
class Syslog {
public:
    // udp://HOST[:PORT], tcp://HOST[:PORT], or the path of a Unix socket. This only checks its
    // form.
    explicit Syslog(std::string target);

    // Connects if it has to, and may take some seconds. After an Error, it may be tried again.
    void send(const Record& record);

private:
    void connect();
    void send_line(const std::string& line);
    void check_for_refusal(int milliseconds);

    std::string target_;
    bool local_;
    bool stream_;
    Handle socket_;
    // A datagram is refused only after it has been sent. These may yet be, and are then sent again.
    std::deque<std::string> unconfirmed_;
    std::chrono::steady_clock::time_point confirmed_at_;
};

} // namespace vesper
