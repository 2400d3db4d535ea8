#pragma once

#include <unordered_map>

#include "agent/fence.hpp"
#include "memory/table_filter.hpp"
#include "vesper/abi.h"
#include "xen/reserved_frames.hpp"

namespace vesper {

// The rules that the agent works by. We only write them: what we know of them, we keep here.
class AgentTables final : public TableFilter {
public:
    AgentTables(const Domain& domain, ReservedFrames& reserved, View& view,
                const ReservedFrames::Block& cpus);

    Gpa address() const { return shared_.address(); }

    bool admit(Gfn table, unsigned level, const Marks* marks, uint64_t tracking) override;
    bool amend(Gfn table, unsigned first, std::span<const uint64_t> marks) override;
    void dismiss(Gfn table) override;
    void open_log(unsigned number, uint64_t block) override;
    void close_log(unsigned number, uint64_t block) override;
    void learn(Va rip, std::span<const uint8_t> bytes, const vesper_store& store) override;
    void commit() override;

    // A hook enters the gate by an instruction that ends at `rip`, `rest` bytes short of the end of
    // the one that it replaces. Returns false if there is no room.
    bool add_hook(Va rip, uint8_t rest, vesper_hook_filter filter);
    bool has_hook(Va rip) const;
    // Whether hooks are to reach us even for address spaces whose roots are not watched.
    void want_any_space(bool wanted);

private:
    bool add_site(const vesper_site& site);
    uint32_t take_mark_page();
    void add_mark_pages();
    void write_marks(uint32_t page, unsigned first, std::span<const uint64_t> marks);
    void publish(Gfn table, uint32_t word);
    bool note_tracking(Gfn table, uint64_t tracking);
    ReservedFrames::Block allocate_readable(uint64_t pages);
    vesper_shared& shared() const { return *reinterpret_cast<vesper_shared*>(shared_.pages); }

    ReservedFrames& reserved_;
    View& view_;
    WriteFence fence_;
    uint64_t frame_count_;
    ReservedFrames::Block shared_;
    ReservedFrames::Block directory_;
    ReservedFrames::Block blank_marks_;
    // The pages of marks are numbered by their distance from that one. Each is null or ours.
    std::vector<Page*> marks_;
    size_t mark_page_count_ = 0;
    unsigned refusals_to_wait_ = 0;                // Before we ask the host for memory again.
    std::unordered_map<Gfn, uint32_t> mark_pages_; // Of each admitted table; 0 if it has none.
    // These two are made when they are first needed.
    std::optional<ReservedFrames::Block> tracking_index_;
    std::unordered_map<uint64_t, ReservedFrames::Block> tracking_pages_;
    std::unordered_set<Gfn> tracked_;
    std::vector<uint32_t> free_mark_pages_;
    std::array<vesper_site, VESPER_SITE_COUNT> sites_{};
};

} // namespace vesper
