// A windowed program for the tests to time. Its arguments are steps, which it takes in order before
// it waits for input. It notes what happens to it in the folder that holds it.
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>
#include <windows.h>

static wchar_t self[MAX_PATH];
static bool stubborn;

static bool is(const wchar_t* word, const wchar_t* name) {
    return wcscmp(word, name) == 0;
}

static HANDLE open_beside(const wchar_t* name, DWORD access, DWORD sharing, DWORD disposition) {
    wchar_t path[2 * MAX_PATH];
    _snwprintf(path, ARRAYSIZE(path), L"%ls\\..\\%ls", self, name);
    return CreateFileW(path, access, sharing, NULL, disposition, 0, NULL);
}

static void note(const wchar_t* text) {
    wchar_t line[MAX_PATH];
    DWORD written;
    HANDLE file = open_beside(L"notes", FILE_APPEND_DATA, FILE_SHARE_WRITE, OPEN_ALWAYS);
    const int length = _snwprintf(line, ARRAYSIZE(line), L"%ls\n", text);
    WriteFile(file, line, length * sizeof *line, &written, NULL);
    CloseHandle(file);
}

static LRESULT CALLBACK on_message(HWND window, UINT message, WPARAM word, LPARAM value) {
    if (message != WM_CLOSE) {
        return DefWindowProcW(window, message, word, value);
    }
    note(stubborn ? L"refused" : L"closed");
    if (!stubborn) {
        PostQuitMessage(0);
    }
    return 0;
}

static void create_window(const wchar_t* title, DWORD style, int size) {
    if (!CreateWindowExW(0, L"subject", title, WS_POPUP | style, 0, 0, size, size, NULL, NULL, NULL,
                         NULL)) {
        ExitProcess(99);
    }
}

static void spawn(const wchar_t* steps) {
    wchar_t line[2 * MAX_PATH];
    STARTUPINFOW startup = {.cb = sizeof startup};
    PROCESS_INFORMATION child;
    _snwprintf(line, ARRAYSIZE(line), L"subject %ls", steps);
    if (!CreateProcessW(self, line, NULL, NULL, FALSE, 0, NULL, NULL, &startup, &child)) {
        ExitProcess(99);
    }
}

// Until WM_CLOSE, or a timer.
static void wait_for_input(void) {
    MSG message;
    while (GetMessageW(&message, NULL, 0, 0) > 0 && message.message != WM_TIMER) {
        DispatchMessageW(&message);
    }
}

static void take_step(const wchar_t* step, const wchar_t* value) {
    const DWORD number = wcstoul(value, NULL, 10);
    if (is(step, L"busy")) {
        Sleep(number);
    } else if (is(step, L"idle")) {
        const UINT_PTR timer = SetTimer(NULL, 0, number, NULL);
        wait_for_input();
        KillTimer(NULL, timer);
    } else if (is(step, L"show")) {
        create_window(value, WS_VISIBLE, 100);
    } else if (is(step, L"hidden")) {
        create_window(value, 0, 100);
    } else if (is(step, L"empty")) {
        create_window(value, WS_VISIBLE, 0);
    } else if (is(step, L"on-close")) {
        stubborn = is(value, L"stay");
    } else if (is(step, L"spawn")) {
        spawn(value);
    } else if (is(step, L"note")) {
        note(value);
    } else if (is(step, L"exit")) {
        ExitProcess(number);
    } else if (is(step, L"hold") || is(step, L"once")) {
        // The first fails while an earlier holder lives, and the second in any later launch.
        const DWORD disposition = is(step, L"hold") ? OPEN_ALWAYS : CREATE_NEW;
        if (open_beside(value, GENERIC_WRITE, 0, disposition) == INVALID_HANDLE_VALUE) {
            ExitProcess(7);
        }
    } else {
        ExitProcess(99);
    }
}

int wmain(int argc, wchar_t** argv) {
    GetModuleFileNameW(NULL, self, MAX_PATH);
    RegisterClassW(&(WNDCLASSW){.lpfnWndProc = on_message, .lpszClassName = L"subject"});
    for (int i = 1; i + 1 < argc; i += 2) {
        take_step(argv[i], argv[i + 1]);
    }
    wait_for_input();
    return 0;
}
