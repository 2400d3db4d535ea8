// Harmless stand-ins for attacks, for the lab's own guest. Each sets a marker or changes a byte
// that nothing uses, then looks to see whether that worked and prints "effect" or "no effect".
#ifndef STANDIN_H
#define STANDIN_H

#include <err.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PAGE = 4096, SETUP_FAILED = 99 };

// For the steps that no protection should stop.
#define MUST(condition) ((condition) ? (void)0 : err(SETUP_FAILED, "%s", #condition))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

struct route {
    const char* name;
    void (*run)(void);
};

// Each table ends with a null name.
extern const struct route exploit_routes[], hook_routes[], injection_routes[], ordinary_routes[],
    race_routes[], desktop_routes[], jit_routes[], child_routes[], library_routes[];

// The arguments after the route's name.
extern char** arguments;

// payload.S. It takes an int* and sets it to 1. This copy is data; `payload_as_code` is code.
extern const uint8_t payload[], payload_end[], payload_as_code[];
#define PAYLOAD_SIZE ((size_t)(payload_end - payload))

// If that environment variable names a FIFO, waits until something is written to it.
void wait_at(const char* variable);

void report(bool effect);
// Calls a copy of the payload, and reports.
void run_payload(const void* code);

uint8_t* page_of(const void* address);
uint8_t* map(size_t size, int protection, int flags, int file);
void protect(const void* address, int protection);
// Sends a page to swap, and checks that it went.
void page_out(const void* address);
// Runs a function in a forked child or a thread. This process then ends as the child did.
void in_child(void (*run)(void));
void in_thread(void (*run)(void));

// A private copy of one of the libraries beside this program. Returns its path.
const char* copy_library(const char* name, const char* folder);
void* load(const char* path, const char* symbol);
// Where in its file the byte at an address of a loaded library is.
long file_offset(const void* address);

#endif
