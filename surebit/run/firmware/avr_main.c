/* Exchanges on an AVR in simavr. Questions lie in flash; answers leave by the UART in hex, each ended by "!". */
#include <avr/interrupt.h>
#include <avr/pgmspace.h>
#include <avr/sleep.h>

#include "exchange.h"

/* This section comes last, which leaves the first 64 KiB of flash to the model's constants. */
__asm__(".pushsection .fini0, \"ax\", @progbits\nquestions: .incbin \"" QUESTIONS "\"\n.balign 2\n.popsection");
extern const char questions[];

static uint32_t next;

static void send(char character) {
    loop_until_bit_is_set(UCSR0A, UDRE0);
    UDR0 = character;
}

void surebit_take(void *to, size_t size) {
    for (uint8_t *at = to; size--;) *at++ = pgm_read_byte_far(next++);
}

void surebit_give(const void *from, size_t size) {
    for (const uint8_t *at = from; size--; at++) {
        send('a' + (*at >> 4));
        send('a' + (*at & 15));
        if (size % 64 == 0) send('\n');
    }
}

int main(void) {
    UCSR0A = _BV(U2X0);
    UCSR0B = _BV(TXEN0);
    for (uint32_t number = 0; number < QUESTION_COUNT; number++) {
        next = pgm_get_far_address(questions) + number * QUESTION_BYTES;
        surebit_exchange();
        send('!');
        send('\n');
    }
    /* simavr ends when the core sleeps with interrupts off. */
    cli();
    sleep_mode();
}
