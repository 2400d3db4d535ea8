// vesper: the operator's command line.
#include <cstdio>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "base/files.hpp"
#include "os/system.hpp"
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

Profile usable_profile(const CLI::Option* file) {
    Profile profile = Profile::load(file->as<std::string>());
    check_profile(profile);
    return profile;
}

void add_profile_commands(CLI::App& app) {
    CLI::App* profile =
        app.add_subcommand("profile", "Work with kernel profiles")->require_subcommand(1);
    CLI::App* check = profile->add_subcommand("check", "Exit 0 only if a profile is usable");
    CLI::Option* checked = check->add_option("FILE", "A Volatility 3 ISF profile")->required();
    check->callback([checked] {
        usable_profile(checked);
        fmt::print("The profile is usable.\n");
    });

    CLI::App* import = profile->add_subcommand("import", "Keep only what Vesper uses of a profile");
    CLI::Option* source = import->add_option("FILE", "A Volatility 3 ISF profile")->required();
    CLI::Option* out = import->add_option("--out", "Where to write the result")->required();
    import->callback([source, out] { replace_file(out->as<std::string>(), usable_profile(source).used());
});
} // namespace

int run(int argc, char** argv) {
    CLI::App app("Vesper protects applications in Xen guests, from outside the guest.", "vesper");
    app.set_version_flag("--version", VESPER_VERSION);
    app.require_subcommand(1);
    add_policy_commands(app);
    add_profile_commands(app);
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : 2;
    }
    return 0;
}

} // namespace vesper
} // namespace vesper

int main(int argc, char** argv) {
    try {
        return vesper::run(argc, argv);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "vesper: %s\n", error.what());
        return 1;
    }
}
