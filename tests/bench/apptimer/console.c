// Messages, and pauses that Ctrl+C cuts short.
#include <stdarg.h>
#include <stdio.h>
#include <wctype.h>

#include "apptimer.h"

#ifndef CREATE_WAITABLE_TIMER_HIGH_RESOLUTION
#define CREATE_WAITABLE_TIMER_HIGH_RESOLUTION 2
#endif

static HANDLE interrupt;
static HANDLE timer;

// The C library would narrow the text to the ANSI code page, which cannot hold every path.
static void write_text(DWORD stream, const wchar_t* text) {
    static char bytes[3 * LONGEST];
    HANDLE handle = GetStdHandle(stream);
    DWORD written;
    if (!WriteConsoleW(handle, text, wcslen(text), &written, NULL)) {
        const int size = WideCharToMultiByte(CP_UTF8, 0, text, (int)wcslen(text), bytes,
                                             sizeof bytes, NULL, NULL);
        WriteFile(handle, bytes, size, &written, NULL);
    }
}

static void write_formatted(DWORD stream, const wchar_t* format, va_list arguments) {
    static wchar_t text[LONGEST + 1];
    _vsnwprintf(text, LONGEST, format, arguments);
    write_text(stream, text);
}

void print(const wchar_t* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_formatted(STD_OUTPUT_HANDLE, format, arguments);
    va_end(arguments);
}

bool fail(const wchar_t* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_text(STD_ERROR_HANDLE, L"vesper-apptimer: ");
    write_formatted(STD_ERROR_HANDLE, format, arguments);
    write_text(STD_ERROR_HANDLE, L"\n");
    va_end(arguments);
    return false;
}

bool fail_call(const wchar_t* action, const wchar_t* object) {
    const DWORD error = GetLastError();
    wchar_t cause[512];
    DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL,
                                  error, 0, cause, ARRAYSIZE(cause), NULL);
    while (length > 0 && iswspace(cause[length - 1])) {
        length--;
    }
    cause[length] = 0;
    return fail(L"cannot %ls %ls: %ls (error %lu)", action, object, cause, error);
}

static BOOL WINAPI on_control(DWORD event) {
    return (event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT) && SetEvent(interrupt);
}

bool catch_interrupts(void) {
    interrupt = CreateEventW(NULL, TRUE, FALSE, NULL);
    // Sleep() rounds up to 15.6 ms, and timeBeginPeriod() can change the application's timers too.
    timer =
        CreateWaitableTimerExW(NULL, NULL, CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, TIMER_ALL_ACCESS);
    if (!interrupt || !timer) {
        return fail_call(L"create", L"a high-resolution timer, which needs Windows build 17134");
    }
    return SetConsoleCtrlHandler(on_control, TRUE) || fail_call(L"catch", L"Ctrl+C");
}

bool pause_for(DWORD ms) {
    const LARGE_INTEGER due = {.QuadPart = -10000LL * ms};
    if (!SetWaitableTimer(timer, &due, 0, NULL, NULL, FALSE)) {
        return fail_call(L"set", L"a timer");
    }
    const HANDLE either[] = {interrupt, timer};
    return WaitForMultipleObjects(2, either, FALSE, INFINITE) == WAIT_OBJECT_0 + 1 ||
           fail(L"interrupted");
}
