// vesper memory wss and dirty
#include <fstream>
#include <random>

#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/signals.hpp"
#include "cli/terminal.hpp"
#include "report/status.hpp"
#include "track/steadiness.hpp"
#include "xen/write_log.hpp"

namespace vesper {
namespace {

double mib(uint64_t pages) {
    return double(pages * page_size) / (1 << 20);
}

// Counts out the intervals. A signal to stop ends them early, so that we still clean up and report.
class Metronome {
public:
    explicit Metronome(double interval) : interval_(interval) {}

    bool wait() const {
        const timespec time{time_t(interval_), long((interval_ - double(time_t(interval_))) * 1e9)};
        return sigtimedwait(&signals_, nullptr, &time) < 0;
    }
    double elapsed() const {
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    }

private:
    double interval_;
    sigset_t signals_ = block_stop_signals_and(SIGPIPE);
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Each point goes to the terminal as progress, and to the file as it comes.
class Curve {
public:
    Curve(const std::string& path, const char* heading) : path_(path) {
        if (!path.empty()) {
            file_.open(path);
            write(heading);
        }
    }

    void add(Json point, const std::string& progress) {
        fmt::print(stderr, "{}\n", progress);
        std::string line;
        for (const Json& value : point) {
            line += (line.empty() ? "" : ",") + value.dump();
        }
        if (!path_.empty()) {
            write(line);
        }
        points.push_back(std::move(point));
    }

    Json points = Json::array();

private:
    void write(std::string_view line) {
        if (!(file_ << line << '\n' << std::flush)) {
            throw Error("cannot write {}: {}", path_, std::strerror(errno));
        }
    }

    std::string path_;
    std::ofstream file_;
};

double hundredths(double seconds) {
    return std::round(seconds * 100) / 100;
}

} // namespace

Finding show_working_set(const SamplingOptions& options) {
    const uint32_t token = std::random_device()();
    const auto request = [&](unsigned patience) {
        const WorkingSetRequest wanted{token, options.pid, options.threshold, patience};
        return Json::parse(ask(options, "wss " + to_json(wanted), options.guest));
    };
    const auto patience = unsigned(2 * options.interval) + 10;
    Curve curve(options.curve, "seconds,mapped_pages,touched_pages,hot_pages");
    const Metronome metronome(options.interval);
    Steadiness steadiness(options.steady);
    Json last = request(patience);
    bool steady = false;
    for (uint64_t number = 1; !steady && metronome.elapsed() < options.limit && metronome.wait();
         number++) {
        last = request(patience);
        if (last["number"] != number) {
            throw Error("guest {}: its worker was replaced, and the count is lost; try again",
                        options.guest);
        }
        const double time = hundredths(metronome.elapsed());
        curve.add({{"seconds", time},
                   {"mapped_pages", last["mapped"]},
                   {"touched_pages", last["touched"]},
                   {"hot_pages", last["hot"]}},
                  fmt::format("{:7.1f} s  {:9.1f} MiB touched  {:9.1f} MiB hot", time,
                              mib(last["touched"]), mib(last["hot"])));
        steady = number >= options.threshold && steadiness.add(time, last["hot"]);
    }
    request(0);

    const uint64_t hot = last["hot"];
    const uint64_t kernel = last["kernel"];
    if (options.json) {
        print_json({{"working_set_bytes", (hot + kernel) * page_size},
                    {"hot_pages", hot},
                    {"hot_pages_in_huge_pages", last["hot_in_huge_pages"]},
                    {"kernel_pages", kernel},
                    {"mapped_pages", last["mapped"]},
                    {"steady", steady},
                    {"curve", curve.points}});
    } else {
        fmt::print("The working set is {}{:.1f} MiB: {:.1f} hot of {:.1f} mapped",
                   steady ? "" : "at least ", mib(hot + kernel), mib(hot), mib(last["mapped"]));
        fmt::print(fmt::runtime(options.pid == 0 ? ", and {:.1f} of the kernel's.\n" : ".\n"),
                   mib(kernel));
        if (last["hot_in_huge_pages"] != 0) {
            fmt::print("{:.1f} MiB of it is in huge pages, which count whole.\n",
                       mib(last["hot_in_huge_pages"]));
        }
        if (!steady) {
            fmt::print("It had not been steady for {} s.\n", options.steady);
        }
    }
    return steady ? Finding::good : Finding::bad;
}

void show_dirty_rate(const SamplingOptions& options) {
    const Host host;
    const Domain domain(host, host.find(options.guest));
    Curve curve(options.curve, "seconds,written_pages,rewritten_pages");
    const Metronome metronome(options.interval);
    WriteLog log(domain);
    std::vector<uint8_t> times(domain.ram().back().end.value);
    uint64_t total = 0;
    uint64_t rewritten = 0;
    double time = 0;
    const double start = metronome.elapsed();
    for (unsigned left = options.count; left > 0 && metronome.wait(); left--) {
        const std::vector<Gfn> written = log.take();
        const double before = std::exchange(time, metronome.elapsed() - start);
        for (const Gfn frame : written) {
            uint8_t& seen = times.at(frame.value);
            rewritten += seen < options.threshold && ++seen == options.threshold ? 1 : 0;
        }
        total += written.size();
        curve.add(
            {{"seconds", hundredths(time)},
             {"written_pages", written.size()},
             {"rewritten_pages", rewritten}},
            fmt::format("{:7.1f} s  {:9.1f} MiB/s", time, mib(written.size()) / (time - before)));
    }
    if (time == 0) {
        throw Error("it was interrupted before the first sample");
    }
    if (options.json) {
        print_json({{"bytes_per_second", uint64_t(double(total * page_size) / time)},
                    {"rewritten_pages", rewritten},
                    {"curve", curve.points}});
    } else {
        fmt::print(
            "It dirties {:.1f} MiB a second. {:.1f} MiB were written in {} samples or more.\n",
            mib(total) / time, mib(rewritten), options.threshold);
    }
}

} // namespace vesper
