#pragma once

#include "model/model.hpp"
#include "os/windows/kernel.hpp"

namespace vesper {

class WindowsModel : public Model {
public:
    explicit WindowsModel(uint64_t frames = FakeMemory::frame_count);

    static std::string profile_text();
    static const nt::Layout& layout();
    static Va symbol(uint64_t relative) { return direct(header) + relative; }
    static CpuState cpu();
    nt::Kernel find_kernel();

    struct Library {
        Va file;
        Va subsection;
        Va prototypes;
        std::vector<Gfn> pages;
    };
    // `path` follows the drive's letter, which is C.
    Library add_library(std::string_view path);
    // Returns the directory's entry.
    Va add_link(std::string_view name, std::string_view target);

    struct Program {
        SpaceId space;
        Va thread;
        Va per_cpu;
        Gfn root;
    };
    Program add_program(const Library& executable);
    Va add_thread(SpaceId space);
    // Returns the VAD, which is of private memory unless there is a library.
    Va map(const Program& program, Range range, const Library* library = nullptr);

    // An event of a program's, in user mode.
    static Event event_of(const Program& program);

private:
    void set_text(Va string, std::string_view ascii);
    Va add_object(Va directory, std::string_view name);

    Va frames_;
    Va volume_;
    Va links_;
    Va last_entry_;
    uint64_t last_id_ = 0;
};

} // namespace vesper
