/* The 16550 UART of QEMU's virt machine, which needs no baud rate. */
#include "board.h"

#define UART ((volatile uint8_t *)0x10000000)

enum { DATA = 0, STATUS = 5, RECEIVED = 0x01, CAN_SEND = 0x20 };

void board_put(uint8_t byte) {
    while (!(UART[STATUS] & CAN_SEND)) {}
    UART[DATA] = byte;
}

uint8_t board_get(void) {
    while (!(UART[STATUS] & RECEIVED)) {}
    return UART[DATA];
}
