// Our command line, and the application's.
#include <wchar.h>
#include <wctype.h>

#include "apptimer.h"

#define DAY_MS (24 * 60 * 60 * 1000)

const wchar_t usage[] =
    L"usage: vesper-apptimer --log FILE [OPTION...] [--] PROGRAM [ARGUMENT...]\n"
    L"\n"
    L"Launches PROGRAM repeatedly, times each launch until it is ready, and closes it\n"
    L"and all that it started. Close any running copy first.\n"
    L"\n"
    L"  --log FILE    Append the times to FILE, in PassMark AppTimer's format\n"
    L"  --runs N      How many launches (10)\n"
    L"  --delay MS    The pause between launches (1000)\n"
    L"  --timeout MS  How long a launch may take before it is an error (60000)\n"
    L"  --grace MS    How long it has after WM_CLOSE before it is ended (5000)\n"
    L"  --help        Show this text\n"
    L"\n"
    L"It is ready when PROGRAM, or a process descended from it, meets all of those\n"
    L"given below. With none given, that is --window and --idle. The process must live\n"
    L"for 250 ms more, which is not counted.\n"
    L"\n"
    L"  --idle        It waits for input, and has none pending\n"
    L"  --window      It has a visible top-level window\n"
    L"  --title TEXT  It has such a window with TEXT in its title, in either case.\n"
    L"                Use this to pass over a splash screen\n"
    L"\n"
    L"Exit status: 0 if every launch was timed; 1 if one failed or was interrupted, and\n"
    L"then only those before it are logged; 2 if the command line is wrong.\n"
    L"\n"
    L"Example:\n"
    L"  vesper-apptimer --log on.log --runs 20 --title Paint --idle mspaint.exe\n";

static bool is(const wchar_t* word, const wchar_t* name) {
    return wcscmp(word, name) == 0;
}

static bool parse_text(const wchar_t* name, const wchar_t* value, const wchar_t** text) {
    *text = value;
    return (value && *value) || fail(L"%ls needs a value; see --help", name);
}

static bool parse_number(const wchar_t* name, const wchar_t* value, DWORD least, DWORD most,
                         DWORD* number) {
    if (value && iswdigit(*value)) {
        wchar_t* end;
        *number = wcstoul(value, &end, 10);
        if (!*end && *number >= least && *number <= most) {
            return true;
        }
    }
    return fail(L"%ls needs a whole number from %lu to %lu", name, least, most);
}

static bool parse_valued(const wchar_t* name, const wchar_t* value, Options* options) {
    if (is(name, L"--log")) {
        return parse_text(name, value, &options->log);
    }
    if (is(name, L"--title")) {
        options->window = true;
        return parse_text(name, value, &options->title);
    }
    if (is(name, L"--runs")) {
        return parse_number(name, value, 1, MOST_RUNS, &options->runs);
    }
    if (is(name, L"--delay")) {
        return parse_number(name, value, 0, DAY_MS, &options->delay_ms);
    }
    if (is(name, L"--timeout")) {
        return parse_number(name, value, 1, DAY_MS, &options->timeout_ms);
    }
    if (is(name, L"--grace")) {
        return parse_number(name, value, 0, DAY_MS, &options->grace_ms);
    }
    return fail(L"unknown option %ls; see --help", name);
}

bool parse_options(wchar_t** arguments, Options* options) {
    *options = (Options){.runs = 10, .delay_ms = 1000, .timeout_ms = 60000, .grace_ms = 5000};
    while (*arguments && (**arguments == L'-' || is(*arguments, L"/?"))) {
        const wchar_t* name = *arguments++;
        if (is(name, L"--")) {
            break;
        }
        if (is(name, L"--help") || is(name, L"-h") || is(name, L"/?")) {
            options->help = true;
            return true;
        }
        if (is(name, L"--idle")) {
            options->idle = true;
        } else if (is(name, L"--window")) {
            options->window = true;
        } else if (!parse_valued(name, *arguments++, options)) {
            return false;
        }
    }
    if (!options->idle && !options->window) {
        options->idle = options->window = true;
    }
    options->command = arguments;
    if (!*arguments) {
        return fail(L"name a program to launch; see --help");
    }
    return options->log || fail(L"give --log FILE before the program; see --help");
}

// Counts on past the end of the buffer, so that one check afterwards finds an overflow.
static void put(wchar_t* line, size_t* length, wchar_t character, size_t times) {
    for (; times > 0; times--, ++*length) {
        if (*length < LONGEST) {
            line[*length] = character;
        }
    }
}

// The inverse of CommandLineToArgvW, for which backslashes are special only before a quote.
static void put_argument(wchar_t* line, size_t* length, const wchar_t* word) {
    const bool quoted = !*word || wcspbrk(word, L" \t\"");
    size_t backslashes = 0;
    put(line, length, L'"', quoted);
    for (; *word; word++) {
        put(line, length, L'\\', *word == L'"' ? backslashes + 1 : 0);
        put(line, length, *word, 1);
        backslashes = *word == L'\\' ? backslashes + 1 : 0;
    }
    put(line, length, L'\\', quoted ? backslashes : 0);
    put(line, length, L'"', quoted);
}

bool find_program(wchar_t** command, Program* program) {
    // The log names the full path, so that it says which copy was timed.
    const DWORD found = SearchPathW(NULL, command[0], L".exe", LONGEST, program->path, NULL);
    if (found == 0 || found >= LONGEST) {
        return fail(L"cannot find %ls; give its full path", command[0]);
    }
    size_t length = 0;
    put_argument(program->command_line, &length, program->path);
    while (*++command) {
        put(program->command_line, &length, L' ', 1);
        put_argument(program->command_line, &length, *command);
    }
    put(program->command_line, &length, 0, 1);
    return length <= LONGEST || fail(L"the command line is too long for Windows");
}
