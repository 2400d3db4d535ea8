// Access to the profile's fields, random numbers, formatting and the panic.
#include "../common/mailbox.h"
#include "driver.h"

static u64 field_mask(Field* field) {
    return ~0ull >> (64 - field->bits) << field->first_bit;
}

static u64 field_load(const void* base, Field* field) {
    const void* place = (const u8*)base + field->offset;
    switch (field->size) {
    case 1:
        return *(const u8*)place;
    case 2:
        return *(const u16*)place;
    case 4:
        return *(const u32*)place;
    case 8:
        return *(const u64*)place;
    }
    panic("%s is not a number", field->path);
}

u64 field_get(const void* base, Field* field) {
    return (field_load(base, field) & field_mask(field)) >> field->first_bit;
}

// In one store, so that a paused guest never shows half a pointer.
void field_set(void* base, Field* field, u64 value) {
    u64 mask = field_mask(field);
    value = (field_load(base, field) & ~mask) | (value << field->first_bit & mask);
    void* place = (u8*)base + field->offset;
    if (field->size == 1)
        *(u8*)place = value;
    else if (field->size == 2)
        *(u16*)place = value;
    else if (field->size == 4)
        *(u32*)place = value;
    else
        *(u64*)place = value;
}

u64 random_below(u64 limit) {
    boot.seed = boot.seed * 6364136223846793005 + 1442695040888963407;
    return (boot.seed >> 24) % limit;
}

void text_append(Text* text, const void* bytes, size_t size) {
    size = MIN(size, text->capacity - text->size);
    memcpy(text->text + text->size, bytes, size);
    text->size += size;
}

void append_number(Text* text, u64 value, unsigned base) {
    if (value >= base)
        append_number(text, value / base, base);
    text_append(text, &"0123456789abcdef"[value % base], 1);
}

void text_format(Text* text, const char* format, __builtin_ms_va_list arguments) {
    for (; *format; format++) {
        if (*format != '%' || *++format == '%') {
            text_append(text, format, 1);
            continue;
        }
        unsigned longs = 0;
        for (; *format == 'l' || *format == '#' || (*format >= '0' && *format <= '9'); format++)
            longs += *format == 'l';
        if (!*format)
            return;
        u64 value = __builtin_va_arg(arguments, u64);
        if (*format == 's') {
            for (const char* letter = (const char*)value; *letter; letter++)
                text_append(text, letter, 1);
            continue;
        }
        if (longs < 2 && *format != 'p')
            value = (u32)value;
        append_number(text, value, *format == 'd' || *format == 'u' ? 10 : 16);
    }
}

_Noreturn void panic(const char* format, ...) {
    static bool panicking;
    __asm__ volatile("cli");
    Mailbox* mailbox = physical(MAILBOX_ADDRESS);
    if (!panicking) {
        panicking = true;
        Text text = {(char*)mailbox->output, 0, sizeof mailbox->output};
        __builtin_ms_va_list arguments;
        __builtin_ms_va_start(arguments, format);
        text_format(&text, format, arguments);
        __builtin_ms_va_end(arguments);
        mailbox->output_size = text.size;
        ddk_run_bugcheck_callbacks();
    }
    __atomic_store_n(&mailbox->stopped, 1, __ATOMIC_RELEASE);
    // Xen shuts down a domain that halts with interrupts off, and the message would go with it.
    __asm__ volatile("mov %0, %%cr8" : : "r"(15ull));
    for (;;)
        __asm__ volatile("sti; hlt");
}
