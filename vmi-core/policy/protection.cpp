#include "policy/protection.hpp"

#include <stdexcept>

namespace vesper {
namespace {

template <class Test>
const Protection& find_protection(const Test& test) {
    const auto all = protections();
    const auto found = std::ranges::find_if(all, test);
    if (found == all.end()) {
        throw std::out_of_range("there is no such protection");
    }
    return **found;
}

} // namespace

std::vector<std::string_view> protection_keys() {
    std::vector<std::string_view> keys;
    std::ranges::transform(protections(), std::back_inserter(keys), &Protection::name);
    for (const Protection* protection : protections()) {
        std::ranges::copy(protection->descriptor().keys, std::back_inserter(keys));
    }
    return keys;
}

const Protection& protection_named(std::string_view name) {
    return find_protection([&](const Protection* one) { return one->name() == name; });
}

const Protection& protection_against(Operation::Kind kind) {
    return find_protection([&](const Protection* one) { return one->judges(kind); });
}

} // namespace vesper
