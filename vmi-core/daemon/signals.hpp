#pragma once

#include <csignal>
#include <sys/signalfd.h>
#include <unistd.h>

namespace vesper {

// Signals wait here until guests are in a state to be let go. That includes those of a closed
// terminal or pipe, whose default action would end us on the spot.
class Signals {
public:
    Signals() {
        std::signal(SIGPIPE, SIG_IGN);
        std::signal(SIGTSTP, SIG_IGN);
        std::signal(SIGTTOU, SIG_IGN);
        std::signal(SIGXFSZ, SIG_IGN);
        std::signal(SIGCHLD, SIG_DFL);
        sigset_t taken;
        sigemptyset(&taken);
        for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
            sigaddset(&taken, number);
        }
        sigprocmask(SIG_BLOCK, &taken, nullptr);
        file_ = signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK);
    }
    ~Signals() { close(file_); }
    Signals(const Signals&) = delete;
    Signals& operator=(const Signals&) = delete;

    int descriptor() const { return file_; }
    // The next that is waiting, or 0.
    int take() const {
        signalfd_siginfo signal{};
        return read(file_, &signal, sizeof signal) > 0 ? int(signal.ssi_signo) : 0;
    }
    static bool means_stop(int number) {
        return number == SIGTERM || number == SIGINT || number == SIGQUIT;
    }

private:
    int file_;
};

} // namespace vesper
