#pragma once

#include <atomic>
#include <functional>
#include <string_view>

#include "daemon/settings.hpp"
#include "report/counters.hpp"

namespace vesper {

// What a worker shows of itself. It is in shared memory, so it outlasts the worker and gets through
// however full the socket is.
struct WorkerStatus {
    enum class Phase {
        starting,
        booting, // Waiting for the guest's kernel.
        protecting,
        // How it ended, if it did so by itself.
        detached,
        guest_stopped,
        guest_suspending,
        held_off, // By `vesper detach`.
        refused,
        failed,
    };
    std::atomic<Phase> phase = Phase::starting;
    std::array<char, 2048> reason{}; // For the last three.
    void give_reason(std::string_view text) {
        reason.at(text.copy(reason.data(), reason.size() - 1)) = 0;
    }

    std::atomic<uint64_t> beats = 0;
    // When protection last held: under this worker or, until it has attached, a dead one.
    std::atomic<Clock::time_point> protected_at{};
    std::atomic<Clock::time_point> inherited_gap{};
    std::atomic<Clock::time_point> attached_at{};
    std::atomic<bool> saw_boot = false;

    std::atomic<uint64_t> generation = 0; // Of the policy that it has put in force.
    Counters counters;
    std::atomic<uint64_t> requests_served = 0;
};

// Joins a worker to the supervisor. The worker never waits on it.
class Link {
public:
    Link();
    ~Link();
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;

    WorkerStatus& worker_status() const { return *worker_status_; }
    // Each side calls this after the fork. A worker's closes every other file of the supervisor's.
    void become_worker();
    void become_supervisor();
    int descriptor() const { return own_; }

    enum class Kind : char {
        alert,
        log,
        wake,
        hits,     // Packed RuleHits, in the body.
        report,   // Asks a worker for its processes, and brings them back in the body.
        question, // A number, with a request of `vesper memory` in the body.
        answer,   // That number, with JSON.
        refusal,  // That number, with the reason.
        policy,   // To a worker: the generation and the guest's name, with the policy in the body.
    };
    // Returns false if there is no room.
    bool send(Kind kind, std::string_view text = {}, std::string_view body = {}) const;
    using Taker = std::function<void(Kind, std::string text, std::string body)>;
    // Takes some of what is waiting. Returns false once the other side has gone and nothing is
    // left.
    bool receive(const Taker& take) const;

private:
    WorkerStatus* worker_status_;
    int own_ = -1;
    int other_ = -1;
};

} // namespace vesper
