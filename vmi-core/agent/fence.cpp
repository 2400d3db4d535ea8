#include "agent/fence.hpp"

#include <algorithm>
#include <vector>

#include "vesper/abi.h"

namespace vesper {

void WriteFence::allow(Gfn table) {
    if (allowed_.insert(table).second) {
        unsent_.insert(table);
    }
}

void WriteFence::forbid(Gfn table) {
    if (allowed_.erase(table) != 0) {
        unsent_.insert(table);
    }
}

bool WriteFence::announced(Gfn table) const {
    return std::ranges::any_of(cpus_, [&](const Page& page) {
        const auto& cpu = reinterpret_cast<const vesper_cpu&>(page);
        return __atomic_load_n(&cpu.writing, __ATOMIC_SEQ_CST) == table.value;
    });
}

// The agent announces a write and then reads the rules; we change the rules and then look for
// writes. One of us sees the other.
void WriteFence::cut_off(Gfn table) {
    if (announced(table)) {
        cut_off_.insert(table);
        if (writable_.erase(table) != 0) {
            const FrameAccess read_only{table, Access::r};
            view_.set({&read_only, 1});
        }
    }
}

void WriteFence::commit() {
    std::erase_if(cut_off_, [this](Gfn table) {
        unsent_.insert(table);
        return !announced(table);
    });
    std::vector<FrameAccess> changes;
    for (const Gfn table : unsent_) {
        if (!allowed_.contains(table) || cut_off_.contains(table)) {
            if (writable_.erase(table) != 0) {
                changes.push_back({table, Access::r});
            }
        } else if (writable_.insert(table).second) {
            changes.push_back({table, Access::rw});
        }
    }
    unsent_.clear();
    view_.set(changes);
}

} // namespace vesper
