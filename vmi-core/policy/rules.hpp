// Reading single rules. parse.cpp puts them together.
#pragma once

#include "policy/policy.hpp"
#include "policy/reader.hpp"

namespace vesper {

class RuleReader {
public:
    App app(const Value& value);
    // The second part is the value of its "app".
    std::pair<PolicyException, Value> exception(const Value& value);

private:
    enum class Bare { refused, anywhere }; // What a name with no folder means.
    std::vector<PathPattern> paths(const Value& value, Bare bare = Bare::refused);
    void read_source(const Value& value, PolicyException& exception);
    void read_target(const Value& value, PolicyException& exception);
    void read_target_file(const Value::Keys& keys, PolicyException::Target& target);
    std::string noted(const Value& value);

    size_t paths_ = 0;
    std::string conditions_; // Of the exception being read, for its id.
};

} // namespace vesper
