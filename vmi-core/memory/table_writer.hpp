#pragma once

#include <unordered_map>

#include "memory/decoder.hpp"
#include "memory/page_table_monitor.hpp"

namespace vesper {

// Carries out a write that faulted on a watched table: the slow twin of the agent's filter.
class TableWriter {
public:
    TableWriter(PhysicalMemory& memory, PageTableMonitor& page_tables, TableFilter* filter,
                Journal& journal)
        : memory_(memory), page_tables_(page_tables), filter_(filter), journal_(journal) {}

    enum class Outcome {
        walker,
        irrelevant,
        relevant,
        unknown, // Not done. Only the CPU can run this instruction.
    };
    Outcome write(Event& event);

private:
    struct Site {
        std::vector<uint8_t> bytes;
        vesper_store store;
    };

    Outcome finish_walk(const Event& event);
    const Site* site_at(Va rip, std::span<const uint8_t> code);
    Outcome fill(Event& event, DecodedFill instruction);

    PhysicalMemory& memory_;
    PageTableMonitor& page_tables_;
    TableFilter* filter_;
    Journal& journal_;
    std::unordered_map<Va, Site> sites_;
    std::unordered_map<unsigned, unsigned> idle_walks_; // In a row, by vCPU.
};

} // namespace vesper
