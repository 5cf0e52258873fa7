/* Arm's CMSDK UART, at the address UART. */
#include "board.h"

#define DATA BOARD_REGISTER(UART)
#define STATE BOARD_REGISTER(UART + 0x04)
#define CONTROL BOARD_REGISTER(UART + 0x08)
#define DIVIDER BOARD_REGISTER(UART + 0x10)

enum { TX = 1, RX = 2 };

void board_setup(void) {
    DIVIDER = BOARD_CLOCK_HZ / BOARD_BAUD;
    CONTROL = TX | RX;
}

void board_put(uint8_t byte) {
    while (STATE & TX) {}
    DATA = byte;
}

uint8_t board_get(void) {
    while (!(STATE & RX)) {}
    return (uint8_t)DATA;
}
