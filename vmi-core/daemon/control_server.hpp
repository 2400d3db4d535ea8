#pragma once

#include <list>
#include <poll.h>

#include "base/sockets.hpp"
#include "daemon/settings.hpp"

namespace vesper {

// Where `vesper` and Prometheus reach the supervisor. It never waits for either.
class ControlServer {
public:
    // `metrics` is [HOST:]PORT, or empty.
    ControlServer(std::string socket, const std::string& metrics);
    ~ControlServer();
    ControlServer(const ControlServer&) = delete;
    ControlServer& operator=(const ControlServer&) = delete;

    // A whole request. A scrape is one for "metrics".
    struct Call {
        Handle socket;
        bool by_http = false;
        Clock::time_point since = Clock::now();
        Message request;

        void answer(std::string_view body) const;
        void refuse(std::string_view why) const;
    };

    void add_waits(std::vector<pollfd>& waits) const;
    std::list<Call> take_calls();

private:
    void admit(const Handle& listener, bool by_http);

    std::string path_;
    Handle control_;
    Handle metrics_;
    std::list<Call> arriving_;
};

} // namespace vesper
