// vesper: the operator's command line.
#include <cstdio>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "cli/commands.hpp"
#include "policy/policy.hpp"

namespace vesper {
namespace {

void add_policy_commands(CLI::App& app) {
    CLI::App* policy = app.add_subcommand("policy", "Work with policies")->require_subcommand(1);
    CLI::App* check = policy->add_subcommand("check", "Exit 0 only if a policy is valid");
    CLI::Option* file = check->add_option("FILE", "The YAML policy")->required();
    check->callback([file] {
        const auto path = file->as<std::string>();
        const Policy rules = load_policy(path);
        for (const App& rule : rules.apps) {
            fmt::print("{:?}: exploit {}, injection {}, hooks {}, jit {}\n", rule.name,
                       name_of(rule.action(Protection::exploit)),
                       name_of(rule.action(Protection::injection)),
                       name_of(rule.action(Protection::hooks)), rule.jit ? "allow" : "deny");
        }
        fmt::print("The policy is valid{}.\n", rules.apps.empty() ? ", and protects nothing" : "");
    });
}

void add_profile_commands(CLI::App& app) {
    CLI::App* profile =
        app.add_subcommand("profile", "Work with kernel profiles")->require_subcommand(1);
    constexpr const char* file_help =
        "A Volatility 3 ISF (.json or .json.xz), or a Windows kernel's .pdb";
    const auto options = std::make_shared<ProfileOptions>();

    CLI::App* check = profile->add_subcommand("check", "Exit 0 only if a profile is usable");
    check->add_option("FILE", options->file, file_help)->required();
    check->callback([options] { check_profile_file(*options); });

    CLI::App* store = profile->add_subcommand("import", "Store what Vesper uses of a profile");
    store->add_option("FILE", options->file, file_help)->required();
    CLI::Option* folder = store->add_option("--dir", options->folder, "The folder of profiles")
                              ->capture_default_str();
    store->add_option("--out", options->out, "Write this file instead")->excludes(folder);
    store->callback([options] { import_profile(*options); });

    CLI::App* list = profile->add_subcommand("list", "List the imported profiles");
    list->add_option("--dir", options->folder, "The folder of profiles")->capture_default_str();
    list->callback([options] { list_profiles(*options); });
}

void add_inspect_command(CLI::App& app) {
    const auto options = std::make_shared<InspectOptions>();
    CLI::App* command =
        app.add_subcommand("inspect", "List a guest's processes, modules and executable regions");
    CLI::App* source = command->add_option_group("What to inspect")->require_option(1);
    source->add_option("GUEST", options->guest,
                       "A running guest's name or UUID. It is paused meanwhile");
    source->add_option("--memory", options->memory,
                       "A raw image of a Windows guest's physical memory");
    source->add_option("--image", options->image,
                       "A PE file, for its sections, exports and imports");
    command->add_option("--profile", options->profile, "A profile, or a folder of them")
        ->capture_default_str();
    command->add_flag("--json", options->json, "Print JSON");
    command->callback([options] { inspect(*options); });
}

void add_recover_command(CLI::App& app) {
    const auto options = std::make_shared<RecoverOptions>();
    CLI::App* command =
        app.add_subcommand("recover", "Free and clean a guest that a dead vesperd left behind");
    CLI::App* which = command->add_option_group("What to recover")->require_option(1);
    which->add_option("GUEST", options->guest, "A running guest's name or UUID");
    which->add_flag("--all")->description("Every guest that needs it");
    command->add_option("--state", options->state, "vesperd's folder of journals")
        ->capture_default_str();
    command->callback([options] { recover_guests(*options); });
}

int run(int argc, char** argv) {
    CLI::App app("Vesper protects applications in Xen guests, from outside the guest.", "vesper");
    app.set_version_flag("--version", VESPER_VERSION);
    app.require_subcommand(1);
    add_policy_commands(app);
    add_profile_commands(app);
    add_inspect_command(app);
    add_recover_command(app);
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : 2;
    }
    return 0;
}

} // namespace
} // namespace vesper

int main(int argc, char** argv) {
    try {
        return vesper::run(argc, argv);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "vesper: %s\n", error.what());
        return 1;
    }
}
