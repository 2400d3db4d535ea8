// intruder user ROUTE [NUMBER...], which prints the fault and the value.
#include "../intruder/intruder.h"

#include <windows.h>

enum { PAGE = 4096, SETUP_FAILED = 99 };

static LONG WINAPI on_exception(EXCEPTION_POINTERS* exception) {
    attempt_failed(exception->ExceptionRecord->ExceptionCode);
    return EXCEPTION_CONTINUE_SEARCH;
}

// STACK. Takes a #VE with that in RSP, by touching a new page.
static void bad_stack(struct request* request) {
    void* page = VirtualAlloc(NULL, PAGE, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
    attempt((word[GPRS]){[RAX] = 1, [RDI] = (word)page, [RSP] = request->arguments[0]},
            (word)do_write, request);
}

// ENTRIES CHANGES, by a system call that only our own kernel has. The value is the ticks taken.
static void age_entries(struct request* request) {
    typedef LONG(WINAPI * Age)(volatile char*, word, word, word*);
    const Age age = (Age)(void*)GetProcAddress(GetModuleHandleW(L"ntdll.dll"), "NtAgePages");
    volatile char* area =
        VirtualAlloc(NULL, (SIZE_T)MOST_AGED * PAGE, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
    for (word page = 0; page < request->arguments[0] && page < MOST_AGED; page++) {
        area[page * PAGE] = 1;
    }
    if (!age || age(area, request->arguments[0], request->arguments[1], &request->value) < 0) {
        ExitProcess(SETUP_FAILED);
    }
}

static const struct route windows_routes[] = {
    {"age-entries", age_entries}, {"bad-stack", bad_stack}, {0, 0}};

static const WCHAR* next_word(const WCHAR* text) {
    while (*text && *text++ != ' ') {
    }
    return text;
}

static void print_hex(word value, char end) {
    char text[17];
    for (int i = 0; i < 16; i++) {
        text[i] = "0123456789abcdef"[value >> (60 - 4 * i) & 15];
    }
    text[16] = end;
    DWORD written = 0;
    WriteFile(GetStdHandle(STD_OUTPUT_HANDLE), text, sizeof text, &written, NULL);
}

_Noreturn void start(void) {
    static struct request request;
    const WCHAR* text = next_word(next_word(GetCommandLineW()));
    for (size_t i = 0; text[i] > ' ' && i + 1 < sizeof request.route; i++) {
        request.route[i] = (char)text[i];
    }
    for (size_t i = 0; i < ARRAYSIZE(request.arguments); i++) {
        for (text = next_word(text); *text > ' '; text++) {
            request.arguments[i] = request.arguments[i] * 10 + (*text - '0');
        }
    }
    AddVectoredExceptionHandler(TRUE, on_exception);
    if (!run_route(windows_routes, &request) && !run_route(common_routes, &request)) {
        ExitProcess(SETUP_FAILED);
    }
    print_hex(request.fault, ' ');
    print_hex(request.value, '\n');
    ExitProcess(0);
}
