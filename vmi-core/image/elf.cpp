#include <cstring>
#include <elf.h>

#include "base/limits.hpp"
#include "image/formats.hpp"

namespace vesper {
namespace {

template <class Header, class ProgramHeader>
std::optional<Image> read_class(const ImageFile& file) {
    const auto header = file.get<Header>(0);
    if (!header || (header->e_type != ET_EXEC && header->e_type != ET_DYN) ||
        (header->e_machine != EM_X86_64 && header->e_machine != EM_386) ||
        header->e_phentsize != sizeof(ProgramHeader)) {
        return std::nullopt;
    }
    if (header->e_phnum > header_limit) {
        count_limit("module_code");
        return std::nullopt;
    }
    Image image{.wide = header->e_machine == EM_X86_64};
    for (unsigned i = 0; i < header->e_phnum; i++) {
        const auto entry = file.get<ProgramHeader>(header->e_phoff + i * sizeof(ProgramHeader));
        if (!entry) {
            return std::nullopt;
        }
        if (entry->p_type == PT_LOAD && (entry->p_flags & PF_X) != 0) {
            if (const auto code = file.pages(entry->p_vaddr, entry->p_offset, entry->p_filesz)) {
                image.code.push_back(*code);
            }
        } else if (entry->p_type == PT_LOAD && entry->p_memsz > entry->p_filesz) {
            image.bss = {entry->p_vaddr + entry->p_filesz, entry->p_vaddr + entry->p_memsz};
        } else if (entry->p_type == PT_GNU_RELRO) {
            // The loader rounds the end down, since ordinary data may follow in the same page.
            // Pages past the file's part are anonymous memory, which holds no import table.
            const uint64_t tail = (entry->p_vaddr + entry->p_memsz) % page_size;
            if (entry->p_memsz > tail) {
                image.imports =
                    file.pages(entry->p_vaddr, entry->p_offset,
                               std::min<uint64_t>(entry->p_memsz - tail, entry->p_filesz));
            }
        }
    }
    return image;
}

} // namespace

std::optional<Image> read_elf(const ImageFile& file) {
    const auto ident = file.get<std::array<char, EI_NIDENT>>(0);
    if (!ident || std::memcmp(ident->data(), ELFMAG, SELFMAG) != 0) {
        return std::nullopt;
    }
    return (*ident)[EI_CLASS] == ELFCLASS64 ? read_class<Elf64_Ehdr, Elf64_Phdr>(file)
                                            : read_class<Elf32_Ehdr, Elf32_Phdr>(file);
}

} // namespace vesper
