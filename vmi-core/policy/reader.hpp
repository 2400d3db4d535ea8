#pragma once

#include <map>
#include <string>
#include <vector>

#include <yaml-cpp/yaml.h>

#include "base/error.hpp"

namespace vesper {

// One value of a YAML file, which knows where it stands. Whatever is wrong with it is an Error that
// starts with the file and line.
class Value {
public:
    // The file's only document.
    static Value parse(const std::string& text, const std::string& origin);

    using Words = std::vector<std::string_view>;

    std::string text() const;
    // The index of this value among `words`, in any letter case.
    size_t choice(const Words& words) const;
    // A single value counts as a list of one.
    std::vector<Value> list(size_t limit) const;
    // The values of a mapping, whose keys must be among `allowed` and include all of `required`.
    std::map<std::string_view, Value> mapping(const Words& allowed, const Words& required) const;

    [[noreturn]] void fail(std::string_view problem) const;

private:
    Value(const YAML::Node& node, std::string name, std::string origin, int line);

    YAML::Node node_;
    std::string name_;
    std::string origin_;
    int line_;
};

} // namespace vesper
