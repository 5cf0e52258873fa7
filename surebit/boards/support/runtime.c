/* What every core does from reset to main, and when main ends or faults. */
#include "board.h"

extern uint32_t board_data_load[], board_data_start[], board_data_end[], board_bss_start[], board_bss_end[];
int main(void);

enum board_counter board_counter;

__attribute__((weak)) void board_setup(void) {}

void board_print(const char *text) {
    while (*text) board_put((uint8_t)*text++);
}

void board_print_hex(uint32_t value, int digits) {
    while (digits--) board_put((uint8_t) "0123456789abcdef"[value >> 4 * digits & 15]);
}

/* Where newlib's printf sends its text. */
__attribute__((weak)) int _write(int file, const char *text, int size) {
    (void)file;
    for (int i = 0; i < size; i++) board_put((uint8_t)text[i]);
    return size;
}

void board_notice(const char *text) {
    board_print("\n[surebit: ");
    board_print(text);
    board_print("]\n");
}

void board_stop(const char *notice) {
    board_notice(notice);
    for (;;) board_get();
}

__attribute__((used)) void board_fault(uint32_t cause, uint32_t address) {
    board_print("\n[surebit: fault 0x");
    board_print_hex(cause, 2);
    board_print(" at 0x");
    board_print_hex(address, 8);
    board_print("]\n");
    for (;;) board_get();
}

__attribute__((used)) void board_start(void) {
    /* Volatile, or these loops would become calls to a C library. */
    volatile uint32_t *to = board_data_start;
    for (const uint32_t *from = board_data_load; to < board_data_end;) *to++ = *from++;
    for (to = board_bss_start; to < board_bss_end;) *to++ = 0;
    board_setup();
    board_stop(main() ? "main failed" : "main returned 0");
}
