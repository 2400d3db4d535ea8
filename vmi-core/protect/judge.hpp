// The three protections: from an act and an app's rules to a verdict, the same for every OS.
#pragma once

#include "facts/facts.hpp"
#include "policy/policy.hpp"

namespace vesper {

Verdict judge(const App& app, const Act& act);

} // namespace vesper
