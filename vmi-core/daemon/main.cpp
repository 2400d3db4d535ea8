// vesperd: protects one guest until it is told to stop, or the guest does.
#include <chrono>
#include <csignal>
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "guest/session.hpp"

namespace vesper {
namespace {

constexpr std::chrono::milliseconds check_interval{1000};

struct Options {
    std::string guest;
    std::string policy;
    std::string profile = default_profiles;
    std::string alerts = "-";
    std::string counters;
    std::string agent = "on";
    int verbosity = 0;
};

// Signals wait here until the guest is in a state to be let go. That includes those of a closed
// terminal or pipe, whose default action would leave the guest frozen.
int take_signals() {
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGTSTP, SIG_IGN);
    sigset_t signals;
    sigemptyset(&signals);
    for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1}) {
        sigaddset(&signals, number);
    }
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

void save_counters(const Session& session, const std::string& path) {
    try {
        if (!path.empty()) {
            replace_file(path, to_json(session.counters()));
        }
    } catch (const Error& error) {
        spdlog::error("{}", error.what());
    }
}

void serve(const Domain& domain, Session& session, const Options& options, int signals) {
    auto next_check = std::chrono::steady_clock::now();
    while (true) {
        std::array<pollfd, 2> waits = {{{session.descriptor(), POLLIN, 0}, {signals, POLLIN, 0}}};
        poll(waits.data(), waits.size(), check_interval.count());
        if (const auto now = std::chrono::steady_clock::now(); now >= next_check) {
            if (!domain.running()) {
                return;
            }
            session.audit();
            next_check = now + check_interval;
        }
        if (waits[0].revents != 0) {
            session.serve();
        }
        if (signalfd_siginfo signal{};
            waits[1].revents != 0 && read(signals, &signal, sizeof signal) > 0) {
            if (signal.ssi_signo != SIGUSR1) {
                return;
            }
            save_counters(session, options.counters);
        }
    }
}

void protect(const Options& options) {
    const Policy policy = load_policy(options.policy);
    Profiles profiles(options.profile);
    AlertLog alerts(options.alerts);
    const Host host;
    const Domain domain(host, host.find(options.guest));
    domain.require_altp2m();
    if (!policy.covers(domain.name(), domain.uuid())) {
        throw Error("guest {}: {} does not cover it; add it to `guests` there", domain.name(),
                    options.policy);
    }

    const int signals = take_signals();
    {
        GuestMemory memory(domain);
        Session session(domain, memory, policy, profiles, alerts, options.agent == "on");
        spdlog::info("guest {}: protected, with the agent {}", domain.name(),
                     session.counters().agent ? "on" : "off");
        save_counters(session, options.counters);
        try {
            serve(domain, session, options, signals);
        } catch (const std::exception& error) {
            if (domain.running()) {
                alerts.raise_gap({domain.name(), domain.uuid()},
                                 fmt::format("vesperd is stopping: {}", error.what()));
                throw;
            }
        }
        save_counters(session, options.counters);
    }
    spdlog::info("guest {}: {}", domain.name(), domain.running() ? "detached" : "it has stopped");
}

int run(int argc, char** argv) {
    Options options;
    CLI::App app("Protects the programs that a policy names, in one Xen guest, from outside it.\n"
                 "SIGTERM or Ctrl-C detaches and leaves the guest as it was.",
                 "vesperd");
    app.set_version_flag("--version", VESPER_VERSION);
    app.add_option("--guest", options.guest, "The guest's name or UUID")->required();
    app.add_option("--policy", options.policy, "The YAML policy")->required();
    app.add_option("--profile", options.profile,
                   "The ISF profile of the guest's kernel, or a folder of imported ones")
        ->capture_default_str();
    app.add_option("--alerts", options.alerts, "Append alerts here, not to standard output");
    app.add_option("--counters", options.counters,
                   "Write counters here once attached, on SIGUSR1, and at the end");
    app.add_option("--agent", options.agent, "Filter page-table writes inside the guest")
        ->check(CLI::IsMember({"on", "off"}))
        ->capture_default_str();
    app.add_flag("-v,--verbose", options.verbosity, "Log each process; twice, each event");
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : 2;
    }
    spdlog::set_level(
        spdlog::level::level_enum(std::max(0, spdlog::level::info - options.verbosity)));
    protect(options);
    return 0;
}

} // namespace
} // namespace vesper

int main(int argc, char** argv) {
    try {
        spdlog::set_default_logger(spdlog::stderr_logger_st("vesperd"));
        spdlog::set_pattern("%n: %l: %v");
        return vesper::run(argc, argv);
    } catch (const std::exception& error) {
        spdlog::error("{}", error.what());
        return 1;
    }
}
