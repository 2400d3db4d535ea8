// Precompiled for the sanitised build only, so clang-tidy still finds a missing include.
#include <functional>
#include <map>
#include <random>
#include <span>

#include <fmt/format.h>
#include <gmock/gmock.h>
