// Where the kernel sends a thread: to begin, to run an APC, or to handle an exception.
#include "ntdll.h"

typedef struct {
    ExceptionRecord* record;
    Context* context;
} ExceptionPointers;
typedef int Handler(ExceptionPointers*);

enum { CONTINUE_EXECUTION = -1 };

static Handler* handlers[16];
static unsigned handler_count;

void* RtlAddVectoredExceptionHandler(u32 first, void* handler) {
    if (handler_count == COUNT(handlers))
        return NULL;
    unsigned place = handler_count++;
    for (; first && place; place--)
        handlers[place] = handlers[place - 1];
    return handlers[place] = handler;
}

EXPORT void KiUserExceptionDispatcher(Context* context, ExceptionRecord* record) {
    for (unsigned i = 0; i < handler_count; i++)
        if (handlers[i](&(ExceptionPointers){record, context}) == CONTINUE_EXECUTION)
            NtContinue(context, false);
    NtTerminateProcess(CURRENT_PROCESS, record->code);
}

EXPORT void KiUserApcDispatcher(Context* context, void (*routine)(u64), u64 argument) {
    routine(argument);
    NtTerminateProcess(CURRENT_PROCESS, NtContinue(context, true));
}

EXPORT void RtlUserThreadStart(u32 (*start)(u64), u64 argument) {
    NtTerminateThread(start(argument));
}
