#include "engine/engine.hpp"

#include "engine/alert_context.hpp"

namespace vesper {

Engine::Engine(const Platform& platform, Settings settings, AlertLog& alerts)
    : permissions(platform.guest_view), page_tables(platform.memory, permissions, platform.filter),
      table_writer(platform.memory, page_tables, platform.filter, platform.journal),
      stepper(platform.make_scratch_view, permissions, platform.guest_view.id()),
      execute_view(platform.make_scratch_view, permissions, platform.guest_view.id()),
      breakpoints({platform.memory, platform.guest_view, permissions, stepper,
                   platform.allocate_frame, platform.offload_breakpoint, platform.journal}),
      enforcer(platform.os, alerts, std::move(settings.name),
               [this](Alert& alert, const Event* event) {
                   add_context(alert, context.os, processes, event);
               }),
      modules(platform.os, platform.memory, permissions),
      dirty_logs(platform.memory, permissions, platform.filter),
      context{platform.os,  platform.memory, permissions, page_tables,
              frame_owners, modules,         enforcer},
      processes(context, monitors, std::move(settings.policy), counters,
                std::move(settings.identity_file), settings.limits),
      dispatcher(context, monitors, processes),
      router(platform.host, {context, platform.journal, counters, table_writer, stepper,
                             execute_view, breakpoints, dirty_logs, processes, dispatcher}) {
    for (const MonitorFactory make : settings.monitors) {
        monitors.push_back(make(context));
    }
}

void Engine::release() {
    processes.clear();
    modules.clear();
    page_tables.commit();
}

} // namespace vesper
