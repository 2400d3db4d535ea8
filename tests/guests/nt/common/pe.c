#include "pe.h"

typedef struct {
    u32 unused[4], first_ordinal, function_count, name_count, functions, names, ordinals;
} Exports;

enum { DIR64 = 10, MAX_IMAGE = 8 << 20 };

bool pe_valid(const u8* file, size_t size) {
    if (size < 0x40 || file[0] != 'M' || file[1] != 'Z' ||
        *(const u32*)(file + 0x3c) + sizeof(PeHeader) > size)
        return false;
    const PeHeader* header = pe_header(file);
    const PeSection* sections = pe_sections(header);
    if (header->signature != 0x4550 || header->machine != 0x8664 ||
        header->section_alignment % PAGE || header->image_size > MAX_IMAGE ||
        header->headers_size > MIN(size, header->image_size) ||
        (const u8*)(sections + header->section_count) > file + header->headers_size)
        return false;
    for (const PeSection* section = sections; section < sections + header->section_count; section++)
        if ((u64)section->file_offset + section->file_size > size ||
            (u64)section->rva + section->size > header->image_size)
            return false;
    return true;
}

void pe_lay_out(const u8* file, u8* image) {
    const PeHeader* header = pe_header(file);
    memcpy(image, file, header->headers_size);
    for (unsigned i = 0; i < header->section_count; i++) {
        const PeSection* section = pe_sections(header) + i;
        memcpy(image + section->rva, file + section->file_offset,
               MIN(section->size, section->file_size));
    }
}

void pe_relocate(u8* image, u64 distance) {
    PeDirectory table = pe_header(image)->directories[PE_RELOCATIONS];
    for (u32 done = 0; done < table.size;) {
        const PeDirectory* block = (PeDirectory*)(image + table.rva + done);
        if (block->size < sizeof *block)
            return;
        const u16* entries = (const u16*)(block + 1);
        for (u32 i = 0; i < (block->size - sizeof *block) / 2; i++)
            if (entries[i] >> 12 == DIR64)
                *(u64*)(image + block->rva + entries[i] % PAGE) += distance;
        done += block->size;
    }
}

u32 pe_export(const u8* image, const char* name) {
    PeDirectory table = pe_header(image)->directories[PE_EXPORTS];
    if (!table.size)
        return 0;
    const Exports* exports = (const Exports*)(image + table.rva);
    const u32* functions = (const u32*)(image + exports->functions);
    if ((u64)name < 0x10000) {
        u64 index = (u64)name - exports->first_ordinal;
        return index < exports->function_count ? functions[index] : 0;
    }
    for (u32 i = 0; i < exports->name_count; i++)
        if (text_equal(name, (const char*)image + ((const u32*)(image + exports->names))[i]))
            return functions[((const u16*)(image + exports->ordinals))[i]];
    return 0;
}

const PeImport* pe_imports(const u8* image) {
    static const PeImport none;
    PeDirectory table = pe_header(image)->directories[PE_IMPORTS];
    return table.size ? (const PeImport*)(image + table.rva) : &none;
}

static const u64* lookup_table(const u8* image, const PeImport* import) {
    return (const u64*)(image + (import->names ? import->names : import->slots));
}

size_t pe_import_count(const u8* image, const PeImport* import) {
    size_t count = 0;
    while (lookup_table(image, import)[count])
        count++;
    return count;
}

const char* pe_import_name(const u8* image, const PeImport* import, size_t index) {
    u64 entry = lookup_table(image, import)[index];
    return entry >> 63 ? (const char*)(entry & 0xffff) : (const char*)image + entry + 2;
}
