#include "victim.h"

static volatile struct board* board;

// The wait is alertable, so that an APC can run.
static void look(void) {
    SleepEx(POLL_MS, TRUE);
    board->marked = marker == MARK || (board->planted && *board->planted == MARK);
}

static _Noreturn void idle_until_dismissed(void) {
    for (uint64_t waited = 0; !board->dismissed; waited += POLL_MS) {
        MUST(waited < (uint64_t)PATIENCE_MS + board->wait_ms);
        look();
    }
    look();
    board->finished = true;
    ExitProcess(0);
}

static DWORD WINAPI thread_routine(void* unused) {
    (void)unused;
    marker = MARK;
    return 0;
}

static void WINAPI apc_routine(ULONG_PTR unused) {
    (void)unused;
    marker = MARK;
}

// The thread comes here from wherever it was, so there is nothing to return to.
static _Noreturn void detour(void) {
    marker = MARK;
    idle_until_dismissed();
}

void be_victim(void) {
    static const uint8_t greeting = GREETING;
    MUST(argument != NULL);
    HANDLE section = OpenFileMappingW(FILE_MAP_WRITE, FALSE, argument);
    MUST(section != NULL);
    board = MapViewOfFile(section, FILE_MAP_WRITE, 0, 0, PAGE);
    MUST(board != NULL);
    board->marker = &marker;
    board->greeting = &greeting;
    board->thread_routine = thread_routine;
    board->apc_routine = apc_routine;
    board->detour = detour;
    board->running = true;
    idle_until_dismissed();
}
