// vesper detach and attach. They speak through XenStore, so they reach a vesperd in dom0 or in a
// security VM, and one that starts later.
#include <csignal>
#include <cstring>
#include <spawn.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/signals.hpp"
#include "xen/setup.hpp"

namespace vesper {
namespace {

using namespace std::chrono_literals;

// Requests may overlap, so each has a key of its own.
std::string name_for(const std::string& reason) {
    return fmt::format("reason-{:x}", std::hash<std::string>()(reason));
}

// A worker opens the ring before it looks for our request, and closes it last of all.
void await_release(const Host& host, const DomainInfo& guest, const DetachOptions& options,
                   const sigset_t& signals) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(options.timeout);
    const auto attached = [&] {
        const GuestSetup setup = setup_of(host, guest.id);
        return setup.ring_in_use || setup.views_in_use;
    };
    while (attached()) {
        const timespec interval{0, std::chrono::nanoseconds(50ms).count()};
        if (sigtimedwait(&signals, nullptr, &interval) > 0) {
            throw Error("guest {}: interrupted, so it stays protected", options.guest);
        }
        if (std::chrono::steady_clock::now() > deadline) {
            throw Error("guest {}: it was not let go in {} s; unpause it if it is paused, or see "
                        "`vesper doctor`",
                        options.guest, options.timeout);
        }
    }
}

int run_command(std::vector<std::string> words, const sigset_t& signals) {
    std::vector<char*> arguments;
    arguments.reserve(words.size() + 1);
    for (std::string& word : words) {
        arguments.push_back(word.data());
    }
    arguments.push_back(nullptr);
    posix_spawnattr_t plain;
    posix_spawnattr_init(&plain);
    posix_spawnattr_setflags(&plain, POSIX_SPAWN_SETSIGMASK);
    pid_t child = 0;
    if (const int cause =
            posix_spawnp(&child, arguments[0], nullptr, &plain, arguments.data(), environ)) {
        throw Error("cannot run {}: {}", words[0], std::strerror(cause));
    }
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        // The terminal has sent its own signals to the command already.
        if (siginfo_t got{};
            sigwaitinfo(&signals, &got) > 0 && got.si_signo != SIGCHLD && got.si_code <= 0) {
            kill(child, got.si_signo);
        }
    }
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

} // namespace

int detach_guest(const DetachOptions& options) {
    const Host host;
    const DomainInfo guest = host.find(options.guest);
    std::signal(SIGCHLD, SIG_DFL);
    // Being told to stop must not leave the guest unprotected.
    const sigset_t signals = block_stop_signals_and(SIGCHLD);
    const std::string name =
        options.command.empty() ? name_for(options.reason) : fmt::format("command-{}", getpid());
    host.request_detach(guest.id, name, options.reason);
    int status = 0;
    try {
        await_release(host, guest, options, signals);
        if (options.command.empty()) {
            fmt::print("guest {}: it is unprotected until `vesper attach`\n",
                       printable(options.guest));
            return 0;
        }
        status = run_command(options.command, signals);
    } catch (const Error&) {
        host.withdraw_detach(guest.id, name);
        throw;
    }
    host.withdraw_detach(guest.id, name);
    return status;
}

void attach_guest(const DetachOptions& options) {
    const Host host;
    const uint32_t domain = host.find(options.guest).id;
    for (const std::string& name : host.detach_requests(domain)) {
        if (options.reason.empty() || name == name_for(options.reason)) {
            host.withdraw_detach(domain, name);
        }
    }
}

} // namespace vesper
