/* What firmware gets from a surebit board project. BOARD_CLOCK_HZ and BOARD_BAUD come from the board's TOML file. */
#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

#define BOARD_REGISTER(address) (*(volatile uint32_t *)(address))

/* The board's driver may define this, to set up clocks and the UART. It runs before main. */
void board_setup(void);

/* One byte to or from the host; both wait. The driver defines them if the board has a baud rate. */
void board_put(uint8_t byte);
uint8_t board_get(void);

void board_print(const char *text);
void board_print_hex(uint32_t value, int digits);

/* A line of the form "[surebit: text]", which the host's tools understand. */
void board_notice(const char *text);
__attribute__((noreturn)) void board_stop(const char *notice);

/* Cycles between the two calls; the second sets board_counter to what counted them. */
void board_timer_start(void);
uint64_t board_timer_stop(void);
extern enum board_counter { BOARD_SYSTICK, BOARD_DWT, BOARD_MCYCLE } board_counter;

/* The stack has all the RAM that is left. */
extern uint8_t board_stack_limit[], board_stack_top[];

__attribute__((always_inline)) static inline void *board_stack_pointer(void) {
    void *pointer;
#ifdef __riscv
    __asm__ volatile("mv %0, sp" : "=r"(pointer));
#else
    __asm__ volatile("mov %0, sp" : "=r"(pointer));
#endif
    return pointer;
}

/* For the core's start-up code. */
void board_reset(void);
__attribute__((noreturn)) void board_start(void);
__attribute__((noreturn)) void board_fault(uint32_t cause, uint32_t address);

#endif
