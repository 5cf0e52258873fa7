/* Vectors, faults and the cycle counter of any Cortex-M core. */
#include "board.h"

#define SYSTICK_CONTROL BOARD_REGISTER(0xe000e010)
#define SYSTICK_RELOAD BOARD_REGISTER(0xe000e014)
#define SYSTICK_VALUE BOARD_REGISTER(0xe000e018)
#define VTOR BOARD_REGISTER(0xe000ed08)
#define CCR BOARD_REGISTER(0xe000ed14)
#define CPACR BOARD_REGISTER(0xe000ed88)
#define DEMCR BOARD_REGISTER(0xe000edfc)
#define DWT_CONTROL BOARD_REGISTER(0xe0001000)
#define DWT_LOCK BOARD_REGISTER(0xe0001fb0)
#ifndef BOARD_CYCCNT
#define BOARD_CYCCNT 0xe0001004
#endif

/* Cortex-M0, M0+ and M23 have no cycle counter in their DWT, no coprocessors, and perhaps no VTOR. */
#define MAINLINE (__ARM_ARCH_ISA_THUMB >= 2)

static volatile uint32_t systick_wraps;

static void on_systick(void) { systick_wraps++; }

/* The core has pushed eight registers, of which the seventh is the address that it was at. */
__attribute__((naked)) static void on_fault(void) { __asm__("mrs r0, ipsr\n ldr r1, [sp, #24]\n bl board_fault"); }

__attribute__((used, section(".vectors"))) static const struct {
    void *stack;
    void (*handlers[15])(void);
} vectors = {
    board_stack_top,
    {board_reset, on_fault, on_fault, on_fault, on_fault, on_fault, on_fault, 0, 0, 0, on_fault, on_fault, 0, on_fault,
     on_systick},
};

void board_reset(void) {
#if MAINLINE
    VTOR = (uint32_t)&vectors;
    /* The FPU and Helium, where there are any. */
    CPACR |= 0xfu << 20;
#endif
#ifdef __ARM_ARCH_8_1M_MAIN__
    /* Without this, low-overhead loops run but are not cached. */
    CCR |= 1u << 19;
#endif
    __asm__ volatile("dsb\n isb" ::: "memory");
    board_start();
}

void board_timer_start(void) {
    systick_wraps = 0;
    SYSTICK_RELOAD = 0xffffff;
    SYSTICK_VALUE = 0;
#if MAINLINE
    DEMCR |= 1u << 24;
    DWT_LOCK = 0xc5acce55;
    DWT_CONTROL |= 1;
    BOARD_REGISTER(BOARD_CYCCNT) = 0;
#endif
    /* On, with its interrupt, from the core's clock. */
    SYSTICK_CONTROL = 7;
}

uint64_t board_timer_stop(void) {
    uint32_t dwt = MAINLINE ? BOARD_REGISTER(BOARD_CYCCNT) : 0, wraps, value;
    do {
        wraps = systick_wraps;
        value = SYSTICK_VALUE;
        __asm__ volatile("isb");
    } while (wraps != systick_wraps);
    SYSTICK_CONTROL = 0;
    uint64_t systick = (uint64_t)wraps << 24 | (-value & 0xffffff);
    board_counter = dwt ? BOARD_DWT : BOARD_SYSTICK;
    /* The DWT has 32 bits, and SysTick tells how often they wrapped. */
    return dwt ? systick + (uint64_t)(int32_t)(dwt - (uint32_t)systick) : systick;
}
