#include "agent/agent.hpp"

#include <cstring>
#include <utility>

#include "base/error.hpp"

extern "C" const uint8_t vesper_agent_begin[], vesper_agent_end[];

namespace vesper {
namespace {

constexpr uint64_t cr4_pcid = uint64_t{1} << 17;
constexpr uint64_t cr3_no_flush = uint64_t{1} << 63;
// Translations are tagged by view as well, so sharing this with the guest would only be slower.
constexpr uint64_t agent_pcid = 0xffe;

std::span<const uint8_t> built_image() {
    return {vesper_agent_begin, size_t(vesper_agent_end - vesper_agent_begin)};
}

} // namespace

Agent::Agent(const Domain& domain, Altp2m& altp2m, Annex& annex)
    : domain_(domain), altp2m_(altp2m), annex_(annex),
      view_(altp2m.create_read_only(Altp2m::Reach::by_vmfunc)), tables_(domain, annex, view_),
      code_(annex.allocate(pages_for(built_image().size()))),
      cpus_(annex.allocate(domain.vcpu_limit())), space_(annex, view_) {
    if (altp2m.guest_view().id() != VESPER_GUEST_VIEW || view_.id() != VESPER_AGENT_VIEW) {
        throw Error("guest {}: another monitor is creating views; stop it", domain.name());
    }
    tables_.set_cpus(cpus_);
    for (const Frames ram : domain.ram()) {
        space_.map_identity(ram);
    }
    space_.map_identity(annex.extent());

    std::memcpy(code_.pages, built_image().data(), built_image().size());
    std::memcpy(&image_, built_image().data(), sizeof image_);
    image_.cpu_pages = cpus_.address().value;
    image_.cpu_count = cpus_.frames.size();
    image_.shared = tables_.address().value;
    image_.filter += code_.address().value;
    grant(view_, code_, Access::rx);
    grant(view_, cpus_, Access::rw);
}

// IDTR and GDTR keep the guest's addresses, so the agent maps its own tables there.
void Agent::map_descriptors(const std::vector<CpuState>& cpus) {
    constexpr unsigned debug = 1, nmi = 2, exceptions = 32, segments = 16;
    const auto put = [&](Va address, uint64_t word) {
        Page*& page = descriptor_pages_[page_of(address)];
        if (page == nullptr) {
            const Annex::Block block = annex_.allocate(1);
            grant(view_, block, Access::r);
            space_.map_page(page_of(address), block.frames.begin);
            page = block.pages;
        }
        std::memcpy(page->data() + address.value % page_size / 8 * 8, &word, sizeof word);
    };
    for (const CpuState& cpu : cpus) {
        for (uint64_t vector = 0; vector < exceptions; vector++) {
            const uint32_t handler = vector == nmi     ? image_.nmi
                                     : vector == debug ? image_.ignore
                                                       : image_.abort;
            const InterruptGate gate = interrupt_gate(site_.page + handler, site_.code_selector);
            put(cpu.idt + vector * sizeof gate, gate[0]);
            put(cpu.idt + vector * sizeof gate + 8, gate[1]);
        }
        for (uint64_t selector = 8; selector < segments * 8UL; selector += 8) {
            put(cpu.gdt + selector,
                selector == site_.code_selector ? code_descriptor : data_descriptor);
        }
    }
}

GateCode Agent::place(GateSite site) {
    std::vector<CpuState> cpus = domain_.cpus();
    // The lower half is the agent's own. A CPU that is still starting has no tables of the
    // kernel's.
    std::erase_if(cpus, [](const CpuState& cpu) {
        return !cpu.long_mode || user_range.contains(cpu.idt) || user_range.contains(cpu.gdt);
    });
    if (cpus.empty() || user_range.contains(site.page)) {
        throw GuestFault("the gate or its descriptor tables would be in user space");
    }
    site_ = site;
    const Gfn gate = code_.frames.begin;
    space_.map_page(site.page, gate);
    map_descriptors(cpus);

    const bool pcid = (cpus[0].cr4 & cr4_pcid) != 0;
    image_.no_flush = pcid ? cr3_no_flush : 0;
    image_.root = space_.root().value | (pcid ? agent_pcid | cr3_no_flush : 0);
    image_.user_exit = site.user_exit.value;
    std::memcpy(code_.pages, &image_, sizeof image_);
    PlacedGate& placed = domain_.journal().gate;
    note(placed.page, Va{});
    placed = {.root = image_.root,
              .code = code_.frames,
              .stacks = cpus_.frames,
              .enter_view = image_.enter_view,
              .enter_space = image_.enter_space,
              .left_view = image_.left_view,
              .trap = image_.trap,
              .abort = image_.abort};
    note(placed.page, site.page);
    if (site.lent_frame) {
        view_.remap(*site.lent_frame, gate);
    } else {
        const FrameAccess execute_only{gate, Access::x};
        altp2m_.guest_view().set({&execute_only, 1});
    }

    // The gate finds its page by the number that the OS gave the CPU. If two claim one number, they
    // would share a stack.
    std::set<unsigned> taken;
    page_numbers_.clear();
    for (const CpuState& cpu : cpus) {
        const unsigned number = cpu.tsc_aux & VESPER_CPU_ID_MASK;
        if (number >= image_.cpu_count || !taken.insert(number).second) {
            page_numbers_.clear();
            break;
        }
        page_numbers_[cpu.vcpu] = number;
        page_of_vcpu(cpu.vcpu)->busy = 0;
    }
    return {gate, *code_.pages, site.page + image_.entry};
}

void Agent::unplace() {
    note(domain_.journal().gate.page, Va{});
    if (const auto frame = std::exchange(site_, {}).lent_frame) {
        view_.restore(*frame);
    }
}

bool Agent::arm() {
    armed_ = !page_numbers_.empty() && std::ranges::all_of(page_numbers_, [&](const auto& cpu) {
        return altp2m_.enable_ve(cpu.first, cpus_.frames.begin + cpu.second);
    });
    return armed_;
}

void Agent::disarm() {
    armed_ = false;
    for (const auto& [vcpu, number] : page_numbers_) {
        altp2m_.disable_ve(vcpu);
    }
}

vesper_cpu* Agent::page_of_vcpu(unsigned vcpu) const {
    const auto found = page_numbers_.find(vcpu);
    return found == page_numbers_.end()
               ? nullptr
               : reinterpret_cast<vesper_cpu*>(&cpus_.pages[found->second]);
}

std::optional<Journal::Store> Agent::forwarded(const Event& event) const {
    const auto& gpr = event.registers.gpr;
    const auto page = page_numbers_.find(event.vcpu);
    if (page == page_numbers_.end() || event.user_mode || event.view != view_.id() ||
        !in_filter(gate(), event.registers.rip) || gpr[r8] % sizeof(uint64_t) != 0) {
        return std::nullopt;
    }
    return Journal::Store{.entry = Gpa{gpr[r8]},
                          .before = gpr[r9],
                          .after = gpr[r10],
                          .answer = address_of(cpus_.frames.begin + page->second) +
                                    offsetof(vesper_cpu, answer)};
}

void Agent::answer(const Event& event, vesper_answer answer) {
    if (vesper_cpu* cpu = page_of_vcpu(event.vcpu)) {
        cpu->answer = answer;
    }
}

void Agent::resume(const Event& event) {
    if (vesper_cpu* cpu = page_of_vcpu(event.vcpu)) {
        cpu->busy = 0;
    }
}

bool Agent::recover(Event& event) {
    const Rescue outcome = rescue(gate(), event);
    if (outcome == Rescue::rewound) {
        grant(view_, code_, Access::rx); // Setting any right flushes the view's TLB.
    }
    return outcome != Rescue::intruder;
}

Agent::Counters Agent::counters() const {
    Counters sum;
    for (const Page& page : std::span(cpus_.pages, cpus_.frames.size())) {
        const auto& cpu = reinterpret_cast<const vesper_cpu&>(page);
        sum.walks += cpu.walks;
        sum.writes += cpu.writes;
        sum.hooks += cpu.hooks;
    }
    return sum;
}

} // namespace vesper
