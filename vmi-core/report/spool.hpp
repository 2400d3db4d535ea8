#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <thread>

namespace vesper {

// Hands text to a sink from a thread of its own, so that a sink which stalls holds up nothing else.
class Spool {
public:
    // Returns false if the text was lost. It may block for ever.
    using Sink = std::function<bool(const std::string&)>;
    explicit Spool(Sink sink);
    // Gives the sink two seconds to take what is left.
    ~Spool();
    Spool(const Spool&) = delete;
    Spool& operator=(const Spool&) = delete;

    // Each source has its own share of the queue, so none can crowd out another.
    struct Source {
        std::atomic<size_t> queued = 0; // In bytes.
        std::atomic<uint64_t> dropped = 0;
    };
    static constexpr size_t share = 1 << 20;
    // Sources come and go, and leave their text behind.
    static constexpr size_t limit = 256 << 20;

    // Never waits. Past its source's share, the text is dropped.
    void push(const std::shared_ptr<Source>& source, std::string text);

private:
    struct Queue;
    std::shared_ptr<Queue> queue_;
    std::thread thread_;
};

// A sink that writes each text as a line. The descriptor must stay open.
Spool::Sink line_writer(int descriptor);
// The same, appending to whichever file has this path at the time, so that it can be rotated.
// Throws if it cannot be opened now.
Spool::Sink file_writer(const std::string& path);

} // namespace vesper
