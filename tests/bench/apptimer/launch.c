// One launch: a process tree in a job object, polled until it is ready, and then ended.
#include <stddef.h>
#include <wchar.h>

#include "apptimer.h"

#define POLL_MS 2
// WaitForInputIdle also succeeds for a process that is exiting, as a launcher is, and a program may
// crash just after it shows a window. So a process counts only if it lives for this much longer.
#define SETTLE_MS 250
#define KILL_MS 30000
#define MOST_PROCESSES 1024

typedef struct {
    DWORD id;
    HANDLE handle; // Holding it also keeps the id from being reused.
    bool has_window;
    int64_t ready_at; // Or 0.
} Process;

typedef struct {
    const Options* options;
    const wchar_t* path;
    HANDLE job;
    DWORD alive;
    DWORD count;
    Process processes[MOST_PROCESSES]; // The first is the one that we started.
    bool asked_to_close;
} Tree;

// In microseconds.
static int64_t now(void) {
    LARGE_INTEGER count;
    LARGE_INTEGER rate;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&rate);
    return count.QuadPart / rate.QuadPart * 1000000 +
           count.QuadPart % rate.QuadPart * 1000000 / rate.QuadPart;
}

static int64_t after(int64_t time, DWORD ms) {
    return time + 1000LL * ms;
}

static bool has_exited(const Process* process) {
    return WaitForSingleObject(process->handle, 0) == WAIT_OBJECT_0;
}

static Process* find(Tree* tree, DWORD id) {
    for (DWORD i = 0; i < tree->count; i++) {
        if (tree->processes[i].id == id) {
            return &tree->processes[i];
        }
    }
    return NULL;
}

static void adopt(Tree* tree, DWORD id) {
    HANDLE handle = OpenProcess(PROCESS_QUERY_INFORMATION | SYNCHRONIZE, FALSE, id);
    BOOL ours = FALSE;
    // It may have exited since it was listed, and its id have gone to a stranger.
    if (handle && IsProcessInJob(handle, tree->job, &ours) && ours) {
        tree->processes[tree->count++] = (Process){.id = id, .handle = handle};
    } else if (handle) {
        CloseHandle(handle);
    }
}

static bool refresh(Tree* tree) {
    static struct {
        DWORD assigned;
        DWORD listed;
        ULONG_PTR ids[MOST_PROCESSES];
    } list;
    _Static_assert(offsetof(typeof(list), ids) ==
                       offsetof(JOBOBJECT_BASIC_PROCESS_ID_LIST, ProcessIdList),
                   "this is Windows' list, with room for more than one");
    if (!QueryInformationJobObject(tree->job, JobObjectBasicProcessIdList, &list, sizeof list,
                                   NULL)) {
        return fail_call(L"list the processes of", tree->path);
    }
    tree->alive = list.listed;
    // A script may start any number of short-lived processes, so their places are used again.
    for (DWORD i = tree->count - 1; i > 0; i--) {
        if (has_exited(&tree->processes[i])) {
            CloseHandle(tree->processes[i].handle);
            tree->processes[i] = tree->processes[--tree->count];
        }
    }
    for (DWORD i = 0; i < list.listed && tree->count < MOST_PROCESSES; i++) {
        if (!find(tree, list.ids[i])) {
            adopt(tree, list.ids[i]);
        }
    }
    return true;
}

// Null unless the window is visible and the tree's. Some toolkits keep a "visible" one of no size.
static Process* shown_by(Tree* tree, HWND window) {
    DWORD id;
    RECT area;
    if (!IsWindowVisible(window) || !GetWindowThreadProcessId(window, &id)) {
        return NULL;
    }
    Process* owner = find(tree, id);
    return owner && GetWindowRect(window, &area) && !IsRectEmpty(&area) ? owner : NULL;
}

static bool has_title(HWND window, const wchar_t* fragment) {
    wchar_t title[1024];
    // For another process's window this sends no message, so a busy one cannot stall it.
    const int length = GetWindowTextW(window, title, ARRAYSIZE(title));
    return length > 0 && FindStringOrdinal(FIND_FROMSTART, title, length, fragment, -1, TRUE) >= 0;
}

static BOOL CALLBACK note_window(HWND window, LPARAM context) {
    Tree* tree = (Tree*)context; // NOLINT(performance-no-int-to-ptr)
    Process* owner = shown_by(tree, window);
    if (owner && (!tree->options->title || has_title(window, tree->options->title))) {
        owner->has_window = true;
    }
    return TRUE;
}

static BOOL CALLBACK close_window(HWND window, LPARAM context) {
    Tree* tree = (Tree*)context; // NOLINT(performance-no-int-to-ptr)
    if (shown_by(tree, window) && PostMessageW(window, WM_CLOSE, 0, 0)) {
        tree->asked_to_close = true;
    }
    return TRUE;
}

// When the first of the living processes became ready, or 0.
static int64_t first_ready(Tree* tree) {
    const Options* options = tree->options;
    int64_t first = 0;
    if (options->window) {
        EnumWindows(note_window, (LPARAM)tree);
    }
    for (Process* process = tree->processes; process < tree->processes + tree->count; process++) {
        if (!process->ready_at && (!options->window || process->has_window) &&
            (!options->idle || WaitForInputIdle(process->handle, 0) == 0)) {
            process->ready_at = now();
        }
        if (process->ready_at && (!first || process->ready_at < first) && !has_exited(process)) {
            first = process->ready_at;
        }
    }
    return first;
}

static bool fail_timeout(const Tree* tree) {
    const Options* options = tree->options;
    bool lacks_window = options->window;
    for (DWORD i = 0; i < tree->count; i++) {
        lacks_window &= !tree->processes[i].has_window;
    }
    if (lacks_window && options->title) {
        return fail(L"%ls showed no window with \"%ls\" in its title within %lu ms; check --title, "
                    L"or raise --timeout",
                    tree->path, options->title, options->timeout_ms);
    }
    return fail(lacks_window ? L"%ls showed no window within %lu ms; raise --timeout, or use --idle"
                             : L"%ls was not ready within %lu ms; raise --timeout, or use --window "
                               L"if it never waits for input",
                tree->path, options->timeout_ms);
}

static bool await_ready(Tree* tree, int64_t start, TenthsOfMs* time) {
    const int64_t deadline = after(start, tree->options->timeout_ms);
    while (refresh(tree)) {
        if (tree->alive == 0) {
            DWORD status = 0;
            GetExitCodeProcess(tree->processes[0].handle, &status);
            return fail(L"%ls exited with status 0x%lx, and left no process that was ready; if it "
                        L"hands over to a copy that is already running, close that",
                        tree->path, status);
        }
        const int64_t polled = now();
        const int64_t ready = first_ready(tree);
        if ((ready ? ready : polled) > deadline) {
            return fail_timeout(tree);
        }
        if (ready && polled >= after(ready, SETTLE_MS)) {
            *time = (ready - start + 50) / 100;
            return true;
        }
        if (!pause_for(POLL_MS)) {
            break;
        }
    }
    return false;
}

// A program that is killed may spend its next start-up on recovery, so it is asked first.
static void ask_to_close(Tree* tree) {
    const int64_t deadline = after(now(), tree->options->grace_ms);
    while (refresh(tree) && tree->alive > 0) {
        // A program that is idle may have yet to show its window.
        if (!tree->asked_to_close) {
            EnumWindows(close_window, (LPARAM)tree);
        }
        if (now() >= deadline) {
            break;
        }
        Sleep(10);
    }
}

// The job stops listing a process before its memory and files are freed, so the handles are
// awaited too. Otherwise that work would be counted in the next launch.
static bool end_tree(Tree* tree) {
    const int64_t deadline = after(now(), KILL_MS);
    if (!TerminateJobObject(tree->job, 1)) {
        return fail_call(L"end", tree->path);
    }
    while (refresh(tree)) {
        if (tree->alive == 0 && tree->count == 1 && has_exited(&tree->processes[0])) {
            return true;
        }
        if (now() > deadline) {
            return fail(L"%ls still runs %d ms after it was ended", tree->path, KILL_MS);
        }
        Sleep(10);
    }
    return false;
}

static bool start_tree(Tree* tree, const Program* program, int64_t* start) {
    // CreateProcessW may write to it.
    static wchar_t command_line[LONGEST];
    wmemcpy(command_line, program->command_line, LONGEST);
    STARTUPINFOW startup = {.cb = sizeof startup};
    PROCESS_INFORMATION root;

    *start = now();
    // Suspended, so that it can start no child before it is in the job.
    if (!CreateProcessW(NULL, command_line, NULL, NULL, FALSE, CREATE_SUSPENDED, NULL, NULL,
                        &startup, &root)) {
        return fail_call(L"start", tree->path);
    }
    tree->processes[tree->count++] = (Process){.id = root.dwProcessId, .handle = root.hProcess};
    const bool running = AssignProcessToJobObject(tree->job, root.hProcess) &&
                         ResumeThread(root.hThread) != (DWORD)-1;
    if (!running) {
        fail_call(L"use a job object for", tree->path);
        TerminateProcess(root.hProcess, 1);
    }
    CloseHandle(root.hThread);
    return running;
}

bool time_launch(const Options* options, const Program* program, TenthsOfMs* time) {
    static Tree tree;
    tree = (Tree){.options = options, .path = program->path, .job = CreateJobObjectW(NULL, NULL)};
    if (!tree.job) {
        return fail_call(L"create", L"a job object");
    }
    // The tree dies with us. And a crash or a missing DLL must end a process, not hold it in a
    // dialog that could pass for its window. Children inherit the error mode.
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits = {
        .BasicLimitInformation.LimitFlags =
            JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
    };
    SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
    // Wine starts its desktop on first use, which would be inside the job and the time.
    GetDesktopWindow();

    bool timed = false;
    int64_t start;
    if (!SetInformationJobObject(tree.job, JobObjectExtendedLimitInformation, &limits,
                                 sizeof limits)) {
        fail_call(L"set up", L"a job object");
    } else if (start_tree(&tree, program, &start)) {
        timed = await_ready(&tree, start, time);
        if (timed) {
            ask_to_close(&tree);
        }
        timed = end_tree(&tree) && timed;
    }
    for (DWORD i = 0; i < tree.count; i++) {
        CloseHandle(tree.processes[i].handle);
    }
    CloseHandle(tree.job);
    return timed;
}
