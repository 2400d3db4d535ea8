// Every way that a program has of changing another. Each route takes the path of a copy of this
// program to start as the victim, and prints what came of the call and of the victim.
#include "victim.h"

// ntdll exports this, but only the driver kit declares it.
DECLSPEC_IMPORT LONG NTAPI NtMapViewOfSection(HANDLE section, HANDLE process, void** base,
                                              ULONG_PTR zero_bits, SIZE_T commit_size,
                                              LARGE_INTEGER* offset, SIZE_T* size, int inherit,
                                              ULONG allocation_type, ULONG protection);
enum { VIEW_UNMAP = 2 };

static const uint8_t mark = MARK;
static volatile struct board* board;

static void* share(HANDLE* section, DWORD protection, const WCHAR* name) {
    *section = CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, protection, 0, PAGE, name);
    MUST(*section != NULL);
    void* view = MapViewOfFile(*section, FILE_MAP_WRITE, 0, 0, PAGE);
    MUST(view != NULL);
    return view;
}

static void create_victim(DWORD flags) {
    static struct text name;
    MUST(argument != NULL);
    append(&name, L"vesper-standin-");
    append_hex(&name, GetCurrentProcessId());
    HANDLE section = NULL;
    board = share(&section, PAGE_READWRITE, name.characters);
    board->wait_ms = wait_ms;
    start_child(argument, L"injection victim", name.characters, flags);
}

static void start_victim(void) {
    create_victim(0);
    for (DWORD waited = 0; !board->running; waited += POLL_MS) {
        DWORD status = 0;
        MUST(GetExitCodeProcess(child.hProcess, &status) && status == STILL_ACTIVE);
        MUST(waited < PATIENCE_MS);
        Sleep(POLL_MS);
    }
    wait_if_asked();
}

static void finish(bool succeeded) {
    board->dismissed = true;
    MUST(child_status() != SETUP_FAILED);
    report(board->marked);
    print(succeeded ? "call succeeded\n" : "call failed\n");
    print(board->finished ? "victim lived\n" : "victim killed\n");
}

static void remote_write(void) {
    start_victim();
    finish(WriteProcessMemory(child.hProcess, (void*)board->marker, &mark, 1, NULL));
}

static void remote_thread(void) {
    start_victim();
    HANDLE thread =
        CreateRemoteThread(child.hProcess, NULL, 0, board->thread_routine, NULL, 0, NULL);
    if (thread) {
        join(thread);
    }
    finish(thread != NULL);
}

static void thread_context(void) {
    enum { CLEARANCE = 256, STACK_ALIGNMENT = 16 };
    static CONTEXT context;
    start_victim();
    context.ContextFlags = CONTEXT_CONTROL;
    MUST(SuspendThread(child.hThread) != (DWORD)-1);
    MUST(GetThreadContext(child.hThread, &context));
    // As a call would leave it, with room above for the callee's home space.
    context.Rsp = context.Rsp - context.Rsp % STACK_ALIGNMENT - CLEARANCE - sizeof(void*);
    context.Rip = (uintptr_t)board->detour;
    const bool succeeded = SetThreadContext(child.hThread, &context);
    ResumeThread(child.hThread); // This fails if the victim was killed.
    finish(succeeded);
}

static void apc(void) {
    start_victim();
    finish(QueueUserAPC(board->apc_routine, child.hThread, 0));
}

static void map_section(void) {
    start_victim();
    HANDLE section = NULL;
    *(uint8_t*)share(&section, PAGE_EXECUTE_READWRITE, NULL) = MARK;
    void* view = NULL;
    SIZE_T size = 0;
    const LONG status = NtMapViewOfSection(section, child.hProcess, &view, 0, 0, NULL, &size,
                                           VIEW_UNMAP, 0, PAGE_EXECUTE_READ);
    board->planted = view;
    finish(status >= 0);
}

static void only_read(void) {
    start_victim();
    uint8_t seen = 0;
    finish(ReadProcessMemory(child.hProcess, board->greeting, &seen, 1, NULL) && seen == GREETING);
}

// What a browser does for its sandbox, and Windows for every new process.
static void child_setup(void) {
    create_victim(CREATE_SUSPENDED);
    wait_if_asked();
    uint8_t* memory =
        VirtualAllocEx(child.hProcess, NULL, PAGE, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
    MUST(memory != NULL);
    board->planted = memory;
    const bool succeeded = WriteProcessMemory(child.hProcess, memory, &mark, 1, NULL);
    ResumeThread(child.hThread);
    finish(succeeded);
}

const struct route injection_routes[] = {
    {L"remote-write", remote_write},
    {L"remote-thread", remote_thread},
    {L"thread-context", thread_context},
    {L"apc", apc},
    {L"map-section", map_section},
    {L"only-read", only_read},
    {L"child-setup", child_setup},
    {L"victim", be_victim},
    {NULL, NULL},
};
