/* Entry, traps and the cycle counter of an RV32 core in machine mode. */
#include "board.h"

#define WITH_CSRS(code) ".option push\n .option arch, +zicsr\n" code "\n .option pop\n"

__attribute__((naked, used, section(".vectors"))) void board_reset(void) {
    __asm__(WITH_CSRS("la sp, board_stack_top\n"
                      "la t0, 1f\n"
                      "csrw mtvec, t0\n"
                      "tail board_start\n"
                      ".balign 4\n"
                      "1: la sp, board_stack_top\n"
                      "csrr a0, mcause\n"
                      "csrr a1, mepc\n"
                      "tail board_fault"));
}

static uint64_t started;

static uint64_t mcycle(void) {
    uint32_t high, low, again;
    do {
        __asm__ volatile(WITH_CSRS("csrr %0, mcycleh\n csrr %1, mcycle\n csrr %2, mcycleh")
                         : "=r"(high), "=r"(low), "=r"(again));
    } while (high != again);
    return (uint64_t)high << 32 | low;
}

void board_timer_start(void) { started = mcycle(); }

uint64_t board_timer_stop(void) {
    board_counter = BOARD_MCYCLE;
    return mcycle() - started;
}
