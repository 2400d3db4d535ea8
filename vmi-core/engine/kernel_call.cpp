#include "engine/kernel_call.hpp"

#include "engine/describe.hpp"

namespace vesper {

const App* KernelCall::app() {
    if (process == nullptr && arguments.target && !info_) {
        std::tie(info_, app_) = processes_.look_up(arguments.target);
    }
    return known_app();
}

const std::optional<Operation>& KernelCall::write_to_module() {
    if (!write_described_ && process != nullptr &&
        arguments.kind == Operation::Kind::write_remote) {
        write_ = write_to_marks(*process, event, arguments.range);
        write_described_ = true;
    }
    return write_;
}

} // namespace vesper
