// Every target in one libFuzzer program. VESPER_FUZZ names the one to run, and without it they are
// listed. If VESPER_SEEDS names a folder, the target's starting inputs are first written there.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>

#include <gtest/gtest.h>

#include "base/files.hpp"
#include "target.hpp"

namespace vesper::fuzz {
namespace {

struct Functions {
    void (*run)(Input&);
    Seeds (*seeds)();
};

std::map<std::string, Functions>& targets() {
    static std::map<std::string, Functions> all;
    return all;
}

Functions chosen;

} // namespace

Target::Target(const char* name, void (*run)(Input&), Seeds (*seeds)()) {
    targets()[name] = {run, seeds};
}

Seeds random_seeds(size_t count, size_t size) {
    std::mt19937 dice(1);
    Seeds seeds(count, std::string(size, '\0'));
    for (std::string& seed : seeds) {
        std::ranges::generate(seed, std::ref(dice));
    }
    return seeds;
}

void require(bool condition, const char* claim) {
    if (!condition) {
        std::fprintf(stderr, "It is not true that %s.\n", claim);
        std::abort();
    }
}

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
    const char* name = std::getenv("VESPER_FUZZ");
    if (name == nullptr || !targets().contains(name)) {
        for (const auto& target : targets()) {
            std::puts(target.first.c_str());
        }
        std::exit(name == nullptr ? 0 : 2);
    }
    GTEST_FLAG_SET(throw_on_failure, true); // For the checks in the unit tests' rigs.
    chosen = targets().at(name);
    if (const char* folder = std::getenv("VESPER_SEEDS")) {
        int number = 0;
        for (const std::string& seed : chosen.seeds()) {
            replace_file(folder + ("/seed-" + std::to_string(++number)), seed);
        }
    }
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
    Input input({bytes, size});
    chosen.run(input);
    return 0;
}

} // namespace vesper::fuzz
