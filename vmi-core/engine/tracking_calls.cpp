#include "engine/tracking_calls.hpp"

#include <spdlog/spdlog.h>

#include "base/error.hpp"
#include "vesper/hello.h"
#include "vesper/track.h"

namespace vesper {
namespace {

// Any user can cause these, so a refusal is no alert.
uint64_t answer_to(Engine& engine, uint64_t call, uint64_t block, Gfn root) {
    Process* process = engine.processes.with_root(root);
    const auto* present = process != nullptr ? process->dirty_log() : nullptr;
    if (call == VESPER_CALL_UNTRACK) {
        if (present != nullptr && present->block() == block) {
            process->keep_dirty_log(nullptr);
        }
        return VESPER_CALL_DONE;
    }
    if (process == nullptr || !process->app().track) {
        return VESPER_CALL_REFUSED;
    }
    std::unique_ptr<DirtyLog> log;
    try {
        log = present == nullptr ? engine.dirty_logs.open(block) : nullptr;
    } catch (const GuestFault& fault) {
        engine.enforcer.report_degraded(
            Cause::kernel,
            fmt::format("the guest's kernel was refused a dirty log: {}", fault.what()));
        return VESPER_CALL_REFUSED;
    }
    if (!log) {
        return VESPER_CALL_BUSY;
    }
    engine.processes.start_dirty_log(*process, std::move(log));
    engine.page_tables.commit();
    if (!process->dirty_log()->kept()) {
        process->keep_dirty_log(nullptr);
        return VESPER_CALL_TOO_BIG;
    }
    spdlog::debug("keeping a dirty log of pid {}", process->info().pid);
    return VESPER_CALL_DONE;
}

} // namespace

bool answer_tracking_call(Engine& engine, Event& event) {
    auto& gpr = event.registers.gpr;
    if (gpr[r9] != VESPER_CALL_TRACK && gpr[r9] != VESPER_CALL_UNTRACK) {
        return false;
    }
    gpr[r8] = answer_to(engine, gpr[r9], gpr[r10], frame_of(Gpa{gpr[r11]}));
    return true;
}

} // namespace vesper
