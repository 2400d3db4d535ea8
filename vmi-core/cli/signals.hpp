#pragma once

#include <csignal>
#include <initializer_list>

namespace vesper {

// For a command that must clean up: the signals to stop, and one other, then wait to be taken.
inline sigset_t block_stop_signals_and(int other) {
    sigset_t set;
    sigemptyset(&set);
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, other}) {
        sigaddset(&set, number);
    }
    sigprocmask(SIG_BLOCK, &set, nullptr);
    return set;
}

} // namespace vesper
