// vesper memory hugepages
#include "cli/client.hpp"
#include "cli/terminal.hpp"

namespace vesper {

void show_huge_pages(const StatusOptions& options) {
    const Json report = Json::parse(ask(options, "hugepages", options.guest));
    if (options.json) {
        print_json(report);
        return;
    }
    Table rows = {
        {"MAPPED BY", "HUGE PAGES", "BACKED", "SHARE", "SPLIT BY VESPER", "SPLIT BY XEN"}};
    for (const auto& [name, part] : report.items()) {
        const Json& share = part["share"];
        rows.push_back({name, text_of(part["huge_pages"]), text_of(part["backed"]),
                        share.is_null() ? "-" : fmt::format("{:.1f}%", 100 * share.get<double>()),
                        text_of(part["split_by_vesper"]), text_of(part["split_by_xen"])});
    }
    print_table(rows);
}

} // namespace vesper
