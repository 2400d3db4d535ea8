// vesper-apptimer.exe times an application's start-up inside a Windows guest, and writes PassMark
// AppTimer's log. A function that returns false has already said why.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <windows.h>

// Windows' limit on a path and on a command line, in characters.
#define LONGEST 32767
#define MOST_RUNS 10000

typedef struct {
    bool help;
    bool idle;
    bool window;
    const wchar_t* title; // Or null.
    const wchar_t* log;
    DWORD runs;
    DWORD delay_ms;
    DWORD timeout_ms;
    DWORD grace_ms;
    wchar_t** command; // The program, its arguments, and null.
} Options;

typedef struct {
    wchar_t path[LONGEST];
    wchar_t command_line[LONGEST];
} Program;

typedef struct {
    const wchar_t* path;
    HANDLE file;
    bool created;
    enum { UTF8, UTF16_LE, UTF16_BE } encoding;
    bool ends_mid_line;
} Log;

// The log has four decimals.
typedef uint32_t TenthsOfMs;
#define SECONDS_FORMAT L"%u.%04u"
#define SECONDS(time) (time) / 10000, (time) % 10000

// console.c
void print(const wchar_t* format, ...);
bool fail(const wchar_t* format, ...);
// Adds Windows' text for GetLastError().
bool fail_call(const wchar_t* action, const wchar_t* object);
bool catch_interrupts(void);
// False once the user has pressed Ctrl+C.
bool pause_for(DWORD ms);

// options.c
extern const wchar_t usage[];
bool parse_options(wchar_t** arguments, Options* options);
bool find_program(wchar_t** command, Program* program);

// launch.c. Whatever the result, it ends every process that it started.
bool time_launch(const Options* options, const Program* program, TenthsOfMs* time);

// log.c
bool open_log(const wchar_t* path, Log* log);
// Appends one block, unless there are no times, and closes the log.
bool finish_log(Log* log, const wchar_t* program, const TenthsOfMs* times, DWORD count);
