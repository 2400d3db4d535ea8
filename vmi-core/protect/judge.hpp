// The three protections: from an act and an app's rules to a verdict, the same for every OS.
#pragma once

#include "facts/facts.hpp"
#include "policy/policy.hpp"

namespace vesper {

struct Ruling : Verdict {
    const Exemption* exemption = nullptr; // If that is why the act is allowed.
};

Ruling judge(const App& app, const Act& act, WallTime now = std::chrono::system_clock::now());

// An act, and any other that the guest would be judged for if the first went ahead.
std::vector<Act> with_consequences(const Act& act);

} // namespace vesper
