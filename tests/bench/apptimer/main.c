#include "apptimer.h"

enum { EXIT_FAILED = 1, EXIT_USAGE = 2 };

int wmain(int argc, wchar_t** argv) {
    static Program program;
    static TenthsOfMs times[MOST_RUNS];
    Options options;
    Log log;

    if (!parse_options(argv + (argc > 0), &options)) {
        return EXIT_USAGE;
    }
    if (options.help) {
        print(L"%ls", usage);
        return 0;
    }
    if (!find_program(options.command, &program) || !catch_interrupts() ||
        !open_log(options.log, &log)) {
        return EXIT_FAILED;
    }

    DWORD done = 0;
    while (done < options.runs && pause_for(done ? options.delay_ms : 0) &&
           time_launch(&options, &program, &times[done])) {
        print(L"launch %lu of %lu: " SECONDS_FORMAT L" s\n", done + 1, options.runs,
              SECONDS(times[done]));
        done++;
    }
    // Written last and at once, so that the header's count is true however the run ends.
    if (!finish_log(&log, program.path, times, done)) {
        return EXIT_FAILED;
    }
    if (done < options.runs) {
        fail(L"stopped at launch %lu of %lu, with %lu added to %ls", done + 1, options.runs, done,
             options.log);
        return EXIT_FAILED;
    }
    return 0;
}
