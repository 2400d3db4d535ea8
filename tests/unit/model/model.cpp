#include "model/model.hpp"

#include <bit>
#include <cstring>
#include <elf.h>
#include <sstream>

#include <fmt/format.h>

namespace vesper {
namespace {

template <class T>
void put(std::string& file, uint64_t offset, const T& value) {
    file.resize(std::max(file.size(), offset + sizeof value));
    std::memcpy(&file[offset], &value, sizeof value);
}

template <class Header, class ProgramHeader>
std::string elf_of_class(uint8_t kind, uint16_t machine, uint64_t code_size) {
    Header header{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, kind}};
    header.e_type = ET_DYN;
    header.e_machine = machine;
    header.e_phoff = sizeof header;
    header.e_phentsize = sizeof(ProgramHeader);
    header.e_phnum = 2;
    std::array<ProgramHeader, 2> segments{};
    auto& [code, relro] = segments;
    code.p_type = PT_LOAD;
    code.p_flags = PF_R | PF_X;
    code.p_vaddr = code.p_offset = page_size;
    code.p_filesz = code_size;
    relro.p_type = PT_GNU_RELRO;
    relro.p_vaddr = relro.p_offset = page_size + code_size;
    relro.p_memsz = relro.p_filesz = page_size;
    std::string file;
    put(file, 0, header);
    put(file, sizeof header, segments);
    return file;
}

} // namespace

Model::Model(uint64_t frames)
    : memory(frames), next_(direct(Gfn{frames / 2})), end_(direct(Gfn{frames})) {
    memory.allocate();
    memory[memory.slot(root, direct_map, 3)] = VESPER_PRESENT | VESPER_WRITABLE | VESPER_LARGE;
    while (memory.allocate() <= data) {
    }
    page_at(memory, text).fill(0x90); // NOPs.
}

Va Model::make(uint64_t size) {
    const uint64_t alignment = std::clamp<uint64_t>(std::bit_ceil(size), 8, 256);
    const Va object = next_ + -next_.value % alignment;
    next_ = object + size;
    if (next_ > end_) {
        throw std::logic_error("the model needs more frames");
    }
    return objects.emplace_back(object);
}

Va Model::make_copy(std::string_view bytes) {
    const Va copy = make(bytes.size() + 1);
    write(copy, bytes);
    fields.push_back(copy);
    return copy;
}

void Model::set(Va field, uint64_t value) {
    word(field) = value;
    fields.push_back(field);
}

void Model::write(Va place, std::string_view bytes) {
    for (const char byte : bytes) {
        page_at(memory, frame_of(Gpa{place - direct_map})).at(place.value % page_size) = byte;
        place += 1;
    }
}

void Model::link(Va head, Va entry) {
    set(word(head + 8) != 0 ? Va{word(head + 8)} : head, entry);
    set(entry, head);
    word(head + 8) = entry.value;
}

Gfn Model::make_root() {
    const Gfn frame = memory.allocate();
    std::copy_n(table_at(memory, root) + VESPER_USER_ENTRIES, VESPER_USER_ENTRIES,
                table_at(memory, frame) + VESPER_USER_ENTRIES);
    return frame;
}

std::string isf_types(std::string_view lines) {
    std::map<std::string, uint64_t> sizes;
    std::vector<std::string> types;
    std::istringstream all{std::string(lines)};
    for (std::string line; std::getline(all, line, ';');) {
        std::istringstream words(line);
        std::string type;
        words >> type;
        std::vector<std::string> fields;
        uint64_t& end = sizes[type];
        for (std::string member; words >> member;) {
            const size_t at = member.find('@');
            const size_t colon = member.find(':');
            const std::string what = colon == std::string::npos ? "8" : member.substr(colon + 1);
            const uint64_t offset = at == std::string::npos ? end : std::stoul(&member[at + 1]);
            uint64_t size = 8;
            std::string kind;
            if (sizes.contains(what)) {
                size = sizes[what];
                kind = fmt::format(R"("name":"{}")", what);
            } else if (const size_t slash = what.find('/'); slash != std::string::npos) {
                kind = fmt::format(R"("bit_position":{},"bit_length":{})", what.substr(0, slash),
                                   what.substr(slash + 1));
            } else if (what[0] == '[') {
                size *= std::stoul(&what[1]);
                kind = fmt::format(R"("count":{})", size / 8);
            } else {
                size = std::stoul(what);
            }
            end = std::max(end, offset + size);
            fields.push_back(fmt::format(R"("{}":{{"offset":{},"type":{{{}}}}})",
                                         member.substr(0, std::min(at, colon)), offset, kind));
        }
        types.push_back(fmt::format(R"("{}":{{"size":{},"fields":{{{}}}}})", type, end,
                                    fmt::join(fields, ",")));
    }
    return fmt::format(R"("base_types":{{"pointer":{{"size":8}}}},"user_types":{{{}}})",
                       fmt::join(types, ","));
}

std::string isf_symbols(uint64_t first, uint64_t spacing, std::string_view names) {
    std::string json;
    std::istringstream words{std::string(names)};
    for (std::string name; words >> name; first += spacing) {
        json += fmt::format(R"("{}":{{"address":{}}},)", name, first);
    }
    return json;
}

std::string tiny_elf(uint64_t code_size, bool wide) {
    return wide ? elf_of_class<Elf64_Ehdr, Elf64_Phdr>(ELFCLASS64, EM_X86_64, code_size)
                : elf_of_class<Elf32_Ehdr, Elf32_Phdr>(ELFCLASS32, EM_386, code_size);
}

std::string tiny_pe(std::string_view pdb_name, bool wide) {
    enum : uint32_t { optional = 0x58, sections = 0x148, exports = 0x198, imports = 0x1d0 };
    enum : uint32_t { lookups = 0x1f8, relocations = 0x210, debug = 0x21c, name = 0x238 };
    enum : uint32_t { codeview = 0x240, code = 0x1000, slots = 0x2000 };
    std::string file = "MZ";
    const auto words = [&](uint64_t offset, std::initializer_list<uint32_t> values) {
        for (const uint32_t value : values) {
            put(file, std::exchange(offset, offset + 4), value);
        }
    };
    words(0x3c, {0x40, 0x4550, wide ? 0x28664U : 0x2014cU, 0, 0, 0, sections - optional});
    words(optional, {wide ? 0x20bU : 0x10bU});
    words(optional + (wide ? 24 : 28), {tiny_pe_base});
    words(optional + 56, {tiny_pe_size});
    const uint32_t directories = optional + (wide ? 112 : 96);
    words(directories - 4, {16, exports, 40, imports, 40});
    words(directories + 5 * 8, {relocations, 12, debug, 28});
    words(directories + 12 * 8, {slots, 24});
    words(sections + 8, {page_size, code, page_size, code, 0, 0, 0, 0x60000020});
    words(sections + 48, {page_size, slots, page_size, slots, 0, 0, 0, 0x40000040});
    words(exports + 16, {1, 2, 1, exports + 40, exports + 48, exports + 52, code, code + 64, name});
    words(imports, {lookups, 0, 0, name, slots});
    if (wide) {
        words(lookups, {name - 2, 0, 7, 0x80000000});
    } else {
        words(lookups, {name - 2, 0x80000007});
    }
    words(relocations, {code, 12, 0x3020a010});
    words(debug + 12, {2, 40, codeview, codeview});
    put(file, name, "one");
    words(codeview, {0x53445352, 1, 2, 3, 4, 1});
    return file.append(pdb_name).append(1, '\0');
}

} // namespace vesper
