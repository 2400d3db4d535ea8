// The user-mode loader. As Windows' does, it unprotects what it must write and then restores it.
#include "../common/pe.h"
#include "ntdll.h"

enum { PROCESS_DETACH, PROCESS_ATTACH };

// Begins as LDR_DATA_TABLE_ENTRY does.
typedef struct {
    Link links[3];
    u8* base;
    int (*entry)(u8* base, u32 reason, void*);
    u64 size;
    UnicodeString full_name, base_name;
    u8 rest_of_entry[0xd8];
    u32 references;
    u16 path[MAX_PATH];
} Module;

extern u8 __ImageBase[]; // NOLINT(bugprone-reserved-identifier): the linker's name for it.
static LoaderData data;
static Module modules[24];
static u64 lock_owner, lock_depth;

static void lock(void) {
    u64 self = teb()->thread_id;
    while (lock_owner != self && !__sync_bool_compare_and_swap(&lock_owner, 0, self))
        NtDelayExecution(false, 1);
    lock_depth++;
}

static void unlock(void) {
    if (!--lock_depth)
        __atomic_store_n(&lock_owner, 0, __ATOMIC_RELEASE);
}

static Module* module_at(const u8* base) {
    for (Module* module = modules; module < modules + COUNT(modules); module++)
        if (module->base == base)
            return module;
    return NULL;
}

static Module* record(u8* base, const u16* path) {
    Module* module = module_at(NULL);
    const PeHeader* header = pe_header(base);
    *module = (Module){.base = base, .size = header->image_size, .references = 1};
    module->entry = header->entry ? (void*)(base + header->entry) : NULL;
    wide_append(module->path, MAX_PATH, path);
    module->full_name = counted(module->path);
    module->base_name = counted(base_name(module->path));
    for (unsigned i = 0; i < COUNT(data.lists); i++)
        list_append(&data.lists[i], &module->links[i]);
    return module;
}

static void forget(Module* module) {
    for (unsigned i = 0; i < COUNT(data.lists); i++)
        list_remove(&module->links[i]);
    NtUnmapViewOfSection(module->base);
    module->base = NULL;
}

static Status protect(void* address, u64 size, u32* protection) {
    return NtProtectVirtualMemory(CURRENT_PROCESS, &address, &size, *protection, protection);
}

// Exchanges each read-only section's protection with the one given for it.
static Status protect_sections(u8* base, u32* protections) {
    const PeHeader* header = pe_header(base);
    for (unsigned i = 0; i < header->section_count; i++) {
        const PeSection* section = pe_sections(header) + i;
        if (section->size && !(section->characteristics & PE_SECTION_WRITE))
            TRY(protect(base + section->rva, section->size, &protections[i]));
    }
    return STATUS_SUCCESS;
}

static Status relocate(u8* base) {
    const PeHeader* header = pe_header(base);
    u32 protections[96];
    if (header->base == (u64)base || !header->directories[PE_RELOCATIONS].size)
        return STATUS_SUCCESS;
    if (header->section_count > COUNT(protections))
        return STATUS_INVALID_IMAGE_FORMAT;
    for (unsigned i = 0; i < header->section_count; i++)
        protections[i] = PAGE_READWRITE;
    TRY(protect_sections(base, protections));
    pe_relocate(base, (u64)base - header->base);
    return protect_sections(base, protections);
}

static Status bind_imports(u8* base) {
    for (const PeImport* import = pe_imports(base); import->dll; import++) {
        u16 name[MAX_PATH] = {0};
        for (unsigned i = 0; i + 1 < MAX_PATH && base[import->dll + i]; i++)
            name[i] = base[import->dll + i];
        u8* dll;
        TRY(LdrLoadDll(name, &dll));
        void** slots = (void**)(base + import->slots);
        size_t count = pe_import_count(base, import);
        u32 protection = PAGE_READWRITE;
        TRY(protect(slots, 8 * (count + 1), &protection));
        for (size_t i = 0; i < count; i++)
            if (!(slots[i] = LdrGetProcedureAddress(dll, pe_import_name(base, import, i))))
                return STATUS_ENTRYPOINT_NOT_FOUND;
        TRY(protect(slots, 8 * (count + 1), &protection));
    }
    return STATUS_SUCCESS;
}

static Status open_in(const u16* folder, const u16* name, u16* path, Handle* section) {
    path[0] = 0;
    wide_append(path, MAX_PATH, folder);
    *(u16*)base_name(path) = 0;
    wide_append(path, MAX_PATH, name);
    return NtCreateImageSection(section, path);
}

static Status load(const u16* name, u8** base) {
    if ((*base = LdrGetDllHandle(name))) {
        module_at(*base)->references++;
        return STATUS_SUCCESS;
    }
    if (!module_at(NULL))
        return STATUS_NO_MEMORY;
    u16 path[MAX_PATH];
    Handle section;
    if (FAILED(open_in(name[1] == ':' ? u"" : modules[0].path, name, path, &section)) &&
        FAILED(open_in(SYSTEM_FOLDER, name, path, &section)))
        return STATUS_DLL_NOT_FOUND;
    u64 size = 0;
    Status status = NtMapViewOfSection(section, CURRENT_PROCESS, base, 0, 0, NULL, &size, 1, 0,
                                       PAGE_EXECUTE_WRITECOPY);
    NtClose(section);
    TRY(status);
    Module* module = record(*base, path);
    status = relocate(*base);
    if (!FAILED(status))
        status = bind_imports(*base);
    if (!FAILED(status) && module->entry && !module->entry(*base, PROCESS_ATTACH, NULL))
        status = STATUS_DLL_INIT_FAILED;
    if (FAILED(status))
        forget(module);
    return status;
}

Status LdrLoadDll(const u16* name, u8** base) {
    lock();
    Status status = load(name, base);
    unlock();
    return status;
}

Status LdrUnloadDll(u8* base) {
    lock();
    Module* module = base ? module_at(base) : NULL;
    if (module && !--module->references) {
        if (module->entry)
            module->entry(base, PROCESS_DETACH, NULL);
        forget(module);
    }
    unlock();
    return module ? STATUS_SUCCESS : STATUS_DLL_NOT_FOUND;
}

u8* LdrGetDllHandle(const u16* name) {
    for (Module* module = modules; module < modules + COUNT(modules); module++)
        if (module->base &&
            (!name || wide_equal(name, module->path) || wide_equal(name, module->base_name.text)))
            return module->base;
    return NULL;
}

const u16* LdrGetDllFullName(const u8* base) {
    Module* module = base ? module_at(base) : modules;
    return module ? module->path : NULL;
}

void* LdrGetProcedureAddress(u8* base, const char* name) {
    u32 rva = base ? pe_export(base, name) : 0;
    return rva ? base + rva : NULL;
}

static Status initialise_process(Peb* peb) {
    for (unsigned i = 0; i < COUNT(data.lists); i++)
        list_init(&data.lists[i]);
    data.size = sizeof data;
    data.initialised = true;
    peb->loader = &data;
    record(peb->image, peb->parameters->image_path.text);
    record(__ImageBase, SYSTEM_FOLDER "ntdll.dll");
    u8* kernel32;
    TRY(LdrLoadDll(SYSTEM_FOLDER "kernel32.dll", &kernel32));
    return bind_imports(peb->image);
}

EXPORT void LdrInitializeThunk(Context* context) {
    lock();
    Status status = teb()->peb->loader ? STATUS_SUCCESS : initialise_process(teb()->peb);
    unlock();
    NtTerminateProcess(CURRENT_PROCESS, FAILED(status) ? status : NtContinue(context, true));
}
