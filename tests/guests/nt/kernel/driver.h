// One loadable driver, and the part of the DDK that it may import.
#pragma once

#include "kernel.h"

// driver.c
void modules_init(void);
Status driver_load(const u8* file, size_t size, Text* address);
Status driver_unload(void);

// ddk.c
extern Text debug_log;
void* ddk_export(const char* name);
void ddk_run_timers(void);
void ddk_announce_power(bool awake);
void ddk_run_bugcheck_callbacks(void);
// Panics if a timer, a callback or locked pages have outlived the driver.
void ddk_check_released(void);
