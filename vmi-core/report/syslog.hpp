#pragma once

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

    std::string target_;
    bool local_;
    bool stream_;
    Handle socket_;
};

} // namespace vesper
