// Code that comes from a generator, from another program, or from a library.
#include "standin.h"

enum { RANGE = 16 * PAGE, STUB_SIZE = 32 };

BOOL pivot_and_protect(void* page, void* stack);

static uint8_t* library_allocates(void* place, DWORD type) {
    uint8_t* memory = ((void* (*)(void*, size_t, DWORD))find(load(L"library.dll"),
                                                             "allocate_code"))(place, PAGE, type);
    MUST(memory != NULL);
    return memory;
}

static void run_at(uint8_t* place) {
    marker = 0;
    run_payload(place_payload(place));
}

// As V8 and SpiderMonkey do: it reserves a range, and commits its pages as it needs them.
static uint8_t* commit_and_run(void) {
    uint8_t* range = VirtualAllocEx(THIS_PROCESS, NULL, RANGE, MEM_RESERVE, PAGE_NOACCESS);
    MUST(range && VirtualAllocEx(THIS_PROCESS, range, PAGE, MEM_COMMIT, PAGE_EXECUTE_READWRITE));
    run_at(range);
    return range;
}

static void commit(void) {
    commit_and_run();
}

static void by_library(void) {
    run_at(library_allocates(NULL, MEM_RESERVE | MEM_COMMIT));
}

static void committed_over(void) {
    run_at(library_allocates(commit_and_run(), MEM_COMMIT));
}

static void allocated_over(void) {
    load(L"library.dll");
    uint8_t* range = commit_and_run();
    MUST(VirtualFree(range, 0, MEM_RELEASE));
    run_at(library_allocates(range, MEM_RESERVE | MEM_COMMIT));
}

static void generated_call(void) {
    const uint8_t* stub = find(GetModuleHandleW(L"ntdll.dll"), "NtProtectVirtualMemory");
    volatile uint8_t* copy = allocate(PAGE, PAGE_EXECUTE_READWRITE);
    for (size_t i = 0; i < STUB_SIZE; i++) {
        copy[i] = stub[i];
    }
    void* page = allocate(PAGE, PAGE_READWRITE);
    size_t size = PAGE;
    DWORD before = 0;
    report(((LONG(*)(HANDLE, void**, size_t*, DWORD, DWORD*))copy)(
               THIS_PROCESS, &page, &size, PAGE_EXECUTE_READWRITE, &before) == 0);
}

static void pivot(void) {
    uint8_t* stack = allocate(RANGE, PAGE_READWRITE);
    report(pivot_and_protect(stack, stack + RANGE));
}

// The argument is the path of a copy of this program.
static void start_program(void) {
    static STARTUPINFOW startup = {.cb = sizeof startup};
    static WCHAR line[] = L"standin ordinary exit 42";
    const bool started =
        CreateProcessW(argument, line, NULL, NULL, FALSE, 0, NULL, NULL, &startup, &child);
    MUST(started || GetLastError() == ERROR_ACCESS_DENIED);
    report(started && child_status() == 42);
}

// The argument is the path of a copy of library.dll.
static void load_library(void) {
    HMODULE library = LoadLibraryW(argument);
    MUST(library || GetLastError() == ERROR_ACCESS_DENIED);
    report(library && ((DWORD(*)(void))find(library, "count_calls"))() == 1);
}

const struct route provenance_routes[] = {
    {L"commit", commit},
    {L"by-library", by_library},
    {L"committed-over", committed_over},
    {L"allocated-over", allocated_over},
    {L"generated-call", generated_call},
    {L"pivot", pivot},
    {L"start", start_program},
    {L"load", load_library},
    {NULL, NULL},
};
