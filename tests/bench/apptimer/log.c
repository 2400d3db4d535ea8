// PassMark AppTimer's log: "PATH - N executions", and then each launch's seconds on a line.
#include <stdio.h>
#include <stdlib.h>

#include "apptimer.h"

// The path and the rest of the header, and then the longest time on every line.
#define LONGEST_BLOCK (LONGEST + 32 + MOST_RUNS * sizeof "429496.7295\r\n")

static bool seek(const Log* log, LONGLONG offset, DWORD origin, LARGE_INTEGER* position) {
    return SetFilePointerEx(log->file, (LARGE_INTEGER){.QuadPart = offset}, position, origin);
}

// An editor or PowerShell may have saved the log as UTF-16, or without its last line break.
static bool inspect(Log* log) {
    uint16_t unit = 0;
    DWORD size;
    if (!ReadFile(log->file, &unit, sizeof unit, &size, NULL)) {
        return false;
    }
    if (size == 0) {
        return true;
    }
    log->encoding = unit == 0xFEFF ? UTF16_LE : unit == 0xFFFE ? UTF16_BE : UTF8;
    const int width = log->encoding == UTF8 ? 1 : 2;
    unit = 0;
    if (!seek(log, -width, FILE_END, NULL) || !ReadFile(log->file, &unit, width, &size, NULL)) {
        return false;
    }
    log->ends_mid_line = unit != (log->encoding == UTF16_BE ? '\n' << 8 : '\n');
    return true;
}

// It is opened before the first launch, so that a bad path wastes no cold start. Nobody else may
// write to it meanwhile.
bool open_log(const wchar_t* path, Log* log) {
    HANDLE file = CreateFileW(path, GENERIC_READ | GENERIC_WRITE, FILE_SHARE_READ, NULL,
                              OPEN_ALWAYS, FILE_ATTRIBUTE_NORMAL, NULL);
    *log = (Log){.path = path, .file = file, .created = GetLastError() != ERROR_ALREADY_EXISTS};
    if (file == INVALID_HANDLE_VALUE) {
        return fail_call(L"open", path);
    }
    if (!inspect(log)) {
        fail_call(L"read", path);
        CloseHandle(file);
        return false;
    }
    return true;
}

static bool append(const Log* log, const void* bytes, DWORD size) {
    LARGE_INTEGER end;
    DWORD written;
    if (!seek(log, 0, FILE_END, &end)) {
        return fail_call(L"append to", log->path);
    }
    if (WriteFile(log->file, bytes, size, &written, NULL) && written == size) {
        return true;
    }
    fail_call(L"append to", log->path);
    // Half a block would make the earlier ones unreadable too.
    if (!seek(log, end.QuadPart, FILE_BEGIN, NULL) || !SetEndOfFile(log->file)) {
        fail_call(L"remove the unfinished block from", log->path);
    }
    return false;
}

static bool append_block(const Log* log, const wchar_t* program, const TenthsOfMs* times,
                         DWORD count) {
    static wchar_t text[LONGEST_BLOCK];
    static char bytes[3 * LONGEST_BLOCK];
    int length = _snwprintf(text, LONGEST_BLOCK, L"%ls%ls - %lu executions\r\n",
                            log->ends_mid_line ? L"\r\n" : L"", program, count);
    for (DWORD i = 0; i < count; i++) {
        length += _snwprintf(text + length, LONGEST_BLOCK - length, SECONDS_FORMAT L"\r\n",
                             SECONDS(times[i]));
    }
    if (log->encoding == UTF8) {
        const int size =
            WideCharToMultiByte(CP_UTF8, 0, text, length, bytes, sizeof bytes, NULL, NULL);
        return append(log, bytes, size);
    }
    for (int i = 0; log->encoding == UTF16_BE && i < length; i++) {
        text[i] = _byteswap_ushort(text[i]);
    }
    return append(log, text, length * sizeof *text);
}

bool finish_log(Log* log, const wchar_t* program, const TenthsOfMs* times, DWORD count) {
    const bool written = count == 0 || append_block(log, program, times, count);
    CloseHandle(log->file);
    if (log->created && (count == 0 || !written)) {
        DeleteFileW(log->path);
    }
    return written;
}
