// Each argument is a step, taken in order and echoed after "> ".
#include "rig.h"

#include <stdio.h>
#include <string.h>

DRIVER_INITIALIZE DriverEntry;

static bool is(const char* step, const char* name) {
    return strcmp(step, name) == 0;
}

static bool configure(const char* step) {
    unsigned leaf = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    if (sscanf(step, "cpuid:%x:%x:%x:%x", &leaf, &ebx, &ecx, &edx) == 4) {
        set_leaf(leaf, ebx, ecx, edx);
    } else if (sscanf(step, "answer:%x", &ebx) == 1) {
        appliance_answer = ebx;
    } else if (strncmp(step, "fail:", strlen("fail:")) == 0) {
        kernel.failing = step + strlen("fail:");
    } else if (is(step, "hasty-timer")) {
        kernel.hasty_timer = true;
    } else if (is(step, "sleep-during-load")) {
        kernel.sleeps_during_load = true;
    } else {
        return false;
    }
    return true;
}

static bool happen(const char* step) {
    static DRIVER_OBJECT driver;
    printf("> %s\n", step);
    if (is(step, "load")) {
        puts(NT_SUCCESS(DriverEntry(&driver, NULL)) ? "loaded" : "not loaded");
    } else if (is(step, "unload") && driver.DriverUnload) {
        driver.DriverUnload(&driver);
    } else if (is(step, "tick")) {
        run_dpc();
    } else if (is(step, "sleep") || is(step, "wake")) {
        notify_power(PO_CB_SYSTEM_STATE_LOCK, is(step, "wake"));
    } else if (is(step, "unplug")) {
        notify_power(PO_CB_AC_STATUS, FALSE);
    } else if (is(step, "bug-check") && kernel.on_bug_check) {
        kernel.on_bug_check(NULL, 0);
    } else {
        return false;
    }
    return true;
}

int main(int argc, char** argv) {
    for (int i = 1; i < argc; i++) {
        if (!configure(argv[i]) && !happen(argv[i])) {
            return 1;
        }
    }
    return 0;
}
