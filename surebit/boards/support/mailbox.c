/* The line to the host for a board with no UART: two rings at the start of RAM, which the debug probe reads and writes.
   The host clears them while it holds the core in reset. */
#include "board.h"

enum { RING_BYTES = 256 };

struct ring {
    uint32_t put, taken;
    uint8_t data[RING_BYTES];
};

__attribute__((section(".bss.mailbox"))) static volatile struct { struct ring to_host, from_host; } mailbox;

static void barrier(void) { __asm__ volatile("dmb" ::: "memory"); }

void board_put(uint8_t byte) {
    volatile struct ring *ring = &mailbox.to_host;
    while (ring->put - ring->taken >= RING_BYTES) {}
    ring->data[ring->put % RING_BYTES] = byte;
    barrier();
    ring->put++;
}

uint8_t board_get(void) {
    volatile struct ring *ring = &mailbox.from_host;
    while (ring->put == ring->taken) {}
    barrier();
    uint8_t byte = ring->data[ring->taken % RING_BYTES];
    barrier();
    ring->taken++;
    return byte;
}
