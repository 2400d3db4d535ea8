#include "../../agent-driver/windows/machine.h"
#include "rig.h"

#include <vesper/hello.h>

enum { MAX_LEAVES = 8 };

const unsigned char gate_page[PAGE_SIZE] = {0};
ULONGLONG appliance_answer = VESPER_CALL_MAGIC;

static struct {
    unsigned number;
    struct cpuid value;
} leaves[MAX_LEAVES];
static unsigned leaf_count;

void set_leaf(unsigned leaf, unsigned ebx, unsigned ecx, unsigned edx) {
    if (leaf_count < MAX_LEAVES) {
        leaves[leaf_count].number = leaf;
        leaves[leaf_count++].value = (struct cpuid){0, ebx, ecx, edx};
    }
}

void read_cpuid(unsigned leaf, struct cpuid* result) {
    *result = (struct cpuid){0};
    for (unsigned i = 0; i < leaf_count; i++) {
        if (leaves[i].number == leaf) {
            *result = leaves[i].value;
        }
    }
}

unsigned long long call_appliance(unsigned long long call, const void* page) {
    static const char* const names[] = {[VESPER_CALL_HELLO] = "HELLO",
                                        [VESPER_CALL_DISARM] = "DISARM",
                                        [VESPER_CALL_GOODBYE] = "GOODBYE"};
    trace(page == gate_page ? names[call] : "wrong page");
    return appliance_answer;
}
