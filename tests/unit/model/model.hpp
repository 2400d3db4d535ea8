// Kernels in miniature: just the structures that Vesper reads, in fake memory, with a profile to
// match. Unit tests build what they need in one, and fuzz targets damage one.
#pragma once

#include "fakes.hpp"
#include "os/guest_os.hpp"
#include "os/profile.hpp"

namespace vesper {

class Model {
public:
    static constexpr Va direct_map{0xffff888000000000};
    static constexpr Gfn root{1};
    static constexpr Gfn header{4}; // Of the kernel's image.
    static constexpr Gfn text{5};   // Every function that is hooked.
    static constexpr Gfn data{6};   // Two frames of variables.

    static Va direct(Gfn frame) { return direct_map + address_of(frame).value; }

    // Zeroed kernel memory, aligned to its size up to 256 bytes.
    Va make(uint64_t size);
    Va make_copy(std::string_view bytes);
    void set(Va field, uint64_t value);
    void set(Va field, Va value) { set(field, value.value); }
    uint64_t& word(Va field) { return memory[Gpa{field - direct_map}]; }
    void write(Va place, std::string_view bytes);
    // Adds an entry at the end of a circular list, which may still be all zeros.
    void link(Va head, Va entry);
    // A root that shares the kernel's half.
    Gfn make_root();

    FakeMemory memory;
    std::vector<Va> objects; // All that was made,
    std::vector<Va> fields;  // and set.

protected:
    // The upper half of the frames is for make().
    explicit Model(uint64_t frames);

private:
    Va next_;
    Va end_;
};

// An ISF's "user_types" and "base_types", from a list of types with semicolons between: a name,
// then members as NAME[@OFFSET][:WHAT]. WHAT is a size, an earlier type, FIRST/BITS or [COUNT], and
// by default 8.
std::string isf_types(std::string_view lines);
// Members for an ISF's "symbols", each followed by a comma.
std::string isf_symbols(uint64_t first, uint64_t spacing, std::string_view names);

// Code at offset 0x1000 of this many bytes, then a page of RELRO.
std::string tiny_elf(uint64_t code_size, bool wide = true);
// As loaded, with exports, imports, relocations and a PDB record in its first page. Code is at
// 0x1000, and the import address table at 0x2000.
std::string tiny_pe(std::string_view pdb_name, bool wide = true);
constexpr uint64_t tiny_pe_size = 0x3000;
constexpr uint64_t tiny_pe_base = 0x10000000;

} // namespace vesper
