#include "protections/hooks/hooks.hpp"

namespace vesper::hooks {
namespace {

class Hooks final : public Protection {
public:
    Hooks()
        : Protection({
              .name = "hooks",
              .technique = {"T1056.004", "Credential API Hooking"},
              .operations = {Operation::Kind::write, Operation::Kind::write_file,
                             Operation::Kind::replace_page},
              .memory = {Memory::module_code, Memory::import_table},
              .default_action = Action::block,
              // The calls that it judges are mostly a process's own mremap and direct I/O, on its
              // data. Another process's write has been through `injection` first.
              .on_error = OnError::allow,
          }) {}

    Action judge(const Rule& rule, const Operation& operation) const override {
        if (operation.memory != Memory::module_code && operation.memory != Memory::import_table) {
            return Action::allow;
        }
        if (operation.kind == Operation::Kind::write_file) {
            // The write is another program's data on its way to disk. The page stops being code.
            return std::min(rule.action, Action::audit);
        }
        return rule.action == Action::block && !operation.can_be_dropped ? Action::kill
                                                                         : rule.action;
    }
};

} // namespace

const Protection& protection() {
    static const Hooks instance;
    return instance;
}

} // namespace vesper::hooks
