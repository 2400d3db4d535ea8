#include "image/symbols.hpp"

#include <cstring>
#include <elf.h>
#include <map>

#include "image/formats.hpp"
#include "image/pe.hpp"

namespace vesper {
namespace {

constexpr uint64_t symbol_limit = 1 << 17;
constexpr uint64_t least_function = 16; // With its padding. Assembly may give no size at all.
constexpr size_t longest_name = 1024;

template <class Header, class ProgramHeader, class Dynamic, class Entry, class Relocation>
class DynamicElf {
public:
    explicit DynamicElf(const ImageFile& file) : file_(file) {
        const Header header = file.get<Header>(0).value_or(Header{});
        for (unsigned i = 0; i < std::min<unsigned>(header.e_phnum, header_limit); i++) {
            const auto part = file.get<ProgramHeader>(header.e_phoff + i * sizeof(ProgramHeader));
            if (part && part->p_type == PT_LOAD) {
                loads_.push_back(*part);
            } else if (part && part->p_type == PT_DYNAMIC && tags_.empty()) {
                read_tags(part->p_offset);
            }
        }
    }

    Symbol export_at(uint64_t address) const {
        const uint64_t table = offset_of(DT_SYMTAB);
        std::vector<uint64_t> nearest;
        Symbol found;
        for (uint64_t i = 0, count = std::min(symbol_count(), symbol_limit); i < count; i++) {
            const auto entry = get<Entry>(table + i * sizeof(Entry));
            const unsigned type = ELF64_ST_TYPE(entry.st_info);
            if ((type != STT_FUNC && type != STT_NOTYPE) || entry.st_shndx == SHN_UNDEF ||
                entry.st_value < found.address ||
                address - entry.st_value >= std::max<uint64_t>(entry.st_size, least_function)) {
                continue;
            }
            if (entry.st_value > found.address) {
                nearest.clear();
                found.address = entry.st_value;
            }
            if (nearest.size() < Symbol::name_limit) {
                nearest.push_back(entry.st_name);
            }
        }
        for (const uint64_t name : nearest) {
            found.names.push_back(text(name));
        }
        return found;
    }

    Symbol import_at(uint64_t address) const {
        constexpr bool wide = sizeof(Header) == sizeof(Elf64_Ehdr);
        for (const auto& [table, size] :
             {std::pair(DT_JMPREL, DT_PLTRELSZ),
              wide ? std::pair(DT_RELA, DT_RELASZ) : std::pair(DT_REL, DT_RELSZ)}) {
            // Those that name no symbol come first, and may be millions.
            const uint64_t end = tag(size) / sizeof(Relocation);
            const uint64_t start = offset_of(table);
            for (uint64_t i = end; i > end - std::min(end, symbol_limit); i--) {
                const auto entry = get<Relocation>(start + (i - 1) * sizeof(Relocation));
                const uint64_t symbol = uint64_t{entry.r_info} >> (wide ? 32 : 8);
                if (symbol != 0 && address - entry.r_offset < sizeof entry.r_offset) {
                    const auto name = get<Entry>(offset_of(DT_SYMTAB) + symbol * sizeof(Entry));
                    return {{text(name.st_name)}, entry.r_offset};
                }
            }
        }
        return {};
    }

private:
    template <class T>
    T get(uint64_t offset) const {
        return file_.get<T>(offset).value_or(T{});
    }

    void read_tags(uint64_t offset) {
        for (unsigned i = 0; i < 4 * header_limit; i++) {
            const auto entry = get<Dynamic>(offset + i * sizeof(Dynamic));
            tags_.emplace(entry.d_tag, entry.d_un.d_val);
            if (entry.d_tag == DT_NULL) {
                break;
            }
        }
    }

    uint64_t tag(int64_t name) const { return tags_.contains(name) ? tags_.at(name) : 0; }

    // Past the end of the file, if the table is not in it.
    uint64_t offset_of(int64_t table) const {
        for (const ProgramHeader& load : loads_) {
            if (tags_.contains(table) && tag(table) - load.p_vaddr < load.p_filesz) {
                return tag(table) - load.p_vaddr + load.p_offset;
            }
        }
        return file_.size();
    }

    // Only the hash tables know. GNU's has it as the end of its last chain.
    uint64_t symbol_count() const {
        if (tags_.contains(DT_HASH)) {
            return get<uint32_t>(offset_of(DT_HASH) + 4);
        }
        const uint64_t table = offset_of(DT_GNU_HASH);
        const auto [bucket_count, first, filter_words, shift] = get<std::array<uint32_t, 4>>(table);
        const uint64_t buckets = table + 16 + uint64_t{filter_words} * sizeof(Dynamic) / 2;
        uint64_t last = 0;
        for (uint64_t i = std::min<uint64_t>(bucket_count, symbol_limit); i > 0 && last == 0; i--) {
            last = get<uint32_t>(buckets + 4 * (i - 1));
        }
        while (last != 0 && last < symbol_limit &&
               get<uint32_t>(buckets + 4 * (bucket_count + last - first)) % 2 == 0) {
            last++;
        }
        return last + 1;
    }

    std::string text(uint64_t name) const {
        std::string found;
        const uint64_t start = offset_of(DT_STRTAB) + name;
        while (const char letter =
                   found.size() < longest_name ? get<char>(start + found.size()) : '\0') {
            found += letter;
        }
        return found;
    }

    const ImageFile& file_;
    std::vector<ProgramHeader> loads_;
    std::map<int64_t, uint64_t> tags_;
};

template <class Question>
Symbol ask_elf(const ImageFile& file, const Question& question) {
    const auto ident = file.get<std::array<char, EI_NIDENT>>(0);
    if (!ident || std::memcmp(ident->data(), ELFMAG, SELFMAG) != 0) {
        return {};
    }
    return (*ident)[EI_CLASS] == ELFCLASS64
               ? question(
                     DynamicElf<Elf64_Ehdr, Elf64_Phdr, Elf64_Dyn, Elf64_Sym, Elf64_Rela>(file))
               : question(
                     DynamicElf<Elf32_Ehdr, Elf32_Phdr, Elf32_Dyn, Elf32_Sym, Elf32_Rel>(file));
}

} // namespace

Symbol export_at(const ImageFile& file, uint64_t address) {
    const auto pe = PeFile::open(file);
    return pe ? pe->symbol_at(address)
              : ask_elf(file, [&](const auto& elf) { return elf.export_at(address); });
}

Symbol import_at(const ImageFile& file, uint64_t address) {
    const auto pe = PeFile::open(file);
    if (!pe) {
        return ask_elf(file, [&](const auto& elf) { return elf.import_at(address); });
    }
    if (pe->import_slots().contains(address)) {
        for (const PeFile::Import& import : pe->imports()) {
            if (address - import.slot < pe->pointer_size() && !import.name.empty()) {
                return {{import.name}, import.slot};
            }
        }
    }
    return {};
}

} // namespace vesper
