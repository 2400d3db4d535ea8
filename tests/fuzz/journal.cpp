// A journal that a dead worker left, and all that its successor does with one short of calling Xen.
#include <filesystem>
#include <unistd.h>

#include "agent/placed_gate.hpp"
#include "base/files.hpp"
#include "guest/journal_file.hpp"
#include "memory/patches.hpp"
#include "model/model.hpp"
#include "target.hpp"
#include "trap/pending_replies.hpp"

namespace vesper::fuzz {
namespace {

constexpr Va gate{0xfffffe0000001000};
constexpr Va kernel{0xffffffff81000000};
constexpr Va stack{0x5000};
constexpr Gfn root{1};

// One that was left in the middle of everything.
std::string busy_journal() {
    Journal journal{.magic = Journal::magic_word, .version = Journal::current_version};
    journal.ring = Journal::Ring::open;
    journal.begun = 2;
    journal.answered = 1;
    journal.store = {Journal::Store::State::trying,    2, Gpa{0x7008}, 1, 0,
                     {kernel, stack.value, kernel + 3}};
    journal.pending_replies[0] = {kernel + 16, stack.value, kernel, 8, rax, 1, 2, 1, 2};
    journal.patches[0] = {Gpa{0x7000}, 5, 0};
    journal.gate = {gate, 0x1000, {Gfn{8}, Gfn{9}}, {Gfn{4}, Gfn{5}}, 16, 32, 48, 64, 80};
    journal.gate_hooks[0] = {kernel + 2, Gfn{7}};
    return {reinterpret_cast<const char*>(&journal), sizeof journal};
}

void take_over(Journal& journal) {
    FakeMemory memory(8);
    memory.allocate();
    memory[memory.slot(root, stack)] = entry_to(Gfn{6}, data_flags);
    memory[address_of(Gfn{6})] = kernel.value + 2;
    inherit_pending_replies(journal, memory);
    for (const Va rip : {kernel, kernel + 16, gate + 16, gate + 64, gate + 80}) {
        Event event{.cr3 = address_of(root).value};
        event.registers.rip = rip;
        event.registers.gpr[rsp] = stack.value;
        if (is_trap(journal.gate, event)) {
            unwrap_trap(journal, memory, event);
        } else if (!complete_reply(journal, event)) {
            rescue(journal.gate, event);
        }
    }
    Patches::undo(memory, journal);
    discard_pending_replies(journal);
    require(!has_pending_replies(journal), "no reply stays pending");
}

void journal(Input& input) {
    static const std::string busy = busy_journal();
    static const std::vector<size_t> in_use = [] {
        std::vector<size_t> words;
        for (size_t at = 0; at < busy.size(); at += 8) {
            if (busy.compare(at, 8, std::string(8, '\0')) != 0) {
                words.push_back(at);
            }
        }
        return words;
    }();
    std::string bytes = busy;
    const size_t size = input.below(16) == 1 ? input.get<uint16_t>() : busy.size();
    while (!input.empty()) {
        const size_t at =
            input.below(2) == 0 ? input.pick(in_use) : input.below(busy.size() / 8) * 8;
        input.take(input.pick(std::array{1, 2, 8})).copy(&bytes[at], 8);
    }
    bytes.resize(size);

    const std::string folder = std::filesystem::temp_directory_path();
    const std::string path = JournalFile::path_of(folder, "fuzz", getpid());
    replace_file(path, bytes);
    try {
        take_over(JournalFile(folder, "fuzz", getpid()).journal());
    } catch (const Error& error) {
        require(std::string_view(error.what()).starts_with(path), "an error names its file");
    }
    std::filesystem::remove(path);
}

const Target journal_target("journal", journal, [] { return random_seeds(8, 32); });

} // namespace
} // namespace vesper::fuzz
