#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <yaml-cpp/yaml.h>

#include "base/error.hpp"

namespace vesper {

// One value of a YAML file, which knows where it stands. Whatever is wrong with it is an Error that
// starts with the file and line.
class Value {
public:
    // For all the files of a policy. An alias counts each time that it is used.
    struct Allowance {
        static constexpr size_t limit = 8 << 20;
        size_t used = 0;
    };
    // The file's only document.
    static Value parse(const std::string& text, const std::string& origin, Allowance& allowance);

    using Words = std::span<const std::string_view>;
    using Keys = std::map<std::string_view, Value>;

    bool is_blank() const { return node_.IsNull(); }
    bool is_mapping() const { return node_.IsMap(); }
    // Whether it is in double quotes, with an escape for a plain letter, as in "C:/app\x64".
    bool has_needless_escape() const;

    std::string text() const;
    uint64_t number(uint64_t least, uint64_t most) const;
    // The index of this value among `words`, in any letter case.
    size_t choice(Words words) const;
    // A single value counts as a list of one.
    std::vector<Value> list(size_t limit) const;
    // The same, but it may not be empty.
    std::vector<Value> some(size_t limit) const;
    // The values of a mapping, whose keys must be among `keys` and include all of `required`.
    Keys mapping(const std::vector<std::string_view>& keys,
                 std::initializer_list<std::string_view> required = {}) const;

    std::string where() const;
    [[noreturn]] void fail(std::string_view problem) const;

private:
    struct Document;
    Value(const YAML::Node& node, std::string name, std::shared_ptr<Document> document, int line);

    YAML::Node node_;
    std::string name_;
    std::shared_ptr<Document> document_;
    int line_;
};

} // namespace vesper
