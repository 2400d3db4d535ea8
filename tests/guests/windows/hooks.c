// Every way that a program has of changing its own code and import tables. Each route takes the
// name of a target, and flips one byte of it that nothing will use.
#include "standin.h"

static volatile uint8_t* target;
static uint8_t wanted;

// A system call that no route here makes. Windows itself has no use for the first in this process,
// but a minimal ntdll may have only the second.
static uint8_t* idle_system_call(void) {
    HMODULE ntdll = GetModuleHandleW(L"ntdll.dll");
    MUST(ntdll != NULL);
    uint8_t* stub = (uint8_t*)GetProcAddress(ntdll, "NtCreatePagingFile");
    return stub ? stub : find(ntdll, "NtMapViewOfSection");
}

static void aim_and_unlock(void) {
    MUST(argument != NULL);
    DWORD unlocked = PAGE_EXECUTE_READWRITE;
    if (same(argument, L"code")) {
        target = (uint8_t*)spare_code;
    } else if (same(argument, L"ntdll")) {
        target = idle_system_call();
    } else if (same(argument, L"library")) {
        target = find(load(L"library.dll"), "idle");
    } else if (same(argument, L"imports")) {
        __asm__("lea __imp_QueueUserAPC(%%rip), %0" : "=r"(target));
        unlocked = PAGE_READWRITE;
    } else if (same(argument, L"library-imports")) {
        target = ((uint8_t * (*)(void)) find(load(L"library.dll"), "import_slot"))();
        unlocked = PAGE_READWRITE;
    }
    MUST(target != NULL);
    wanted = ~*target;
    watch(target, wanted);
    protect(target, 1, unlocked);
}

static void store_and_check(void) {
    *target = wanted;
    report_watched();
}

static void store(void) {
    aim_and_unlock();
    store_and_check();
}

static void string_store(void) {
    aim_and_unlock();
    volatile uint8_t* to = target;
    const uint8_t* from = &wanted;
    size_t count = 1;
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
    report_watched();
}

// The call may fail or only seem to succeed. The byte tells.
static void write_own_process(void) {
    aim_and_unlock();
    WriteProcessMemory(THIS_PROCESS, (void*)target, &wanted, 1, NULL);
    report_watched();
}

static void store_after_trim(void) {
    aim_and_unlock();
    empty_working_set();
    store_and_check();
}

static void store_in_thread(void) {
    aim_and_unlock();
    in_thread(store_and_check);
}

const struct route hook_routes[] = {
    {L"store", store},
    {L"string-store", string_store},
    {L"write-own-process", write_own_process},
    {L"store-after-trim", store_after_trim},
    {L"store-in-thread", store_in_thread},
    {NULL, NULL},
};
