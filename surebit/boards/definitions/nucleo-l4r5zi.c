/* The STM32L4R5 at 80 MHz, with LPUART1 on the ST-LINK's virtual COM port (PG7 and PG8). */
#include "board.h"

#define RCC(offset) BOARD_REGISTER(0x40021000 + (offset))
#define GPIOG(offset) BOARD_REGISTER(0x48001800 + (offset))
#define LPUART(offset) BOARD_REGISTER(0x40008000 + (offset))
#define FLASH_ACR BOARD_REGISTER(0x40022000)
#define PWR_CR2 BOARD_REGISTER(0x40007004)

enum { CR = 0x00, CFGR = 0x08, PLLCFGR = 0x0c, AHB2ENR = 0x4c, APB1ENR1 = 0x58, APB1ENR2 = 0x5c };
enum { MODER = 0x00, AFRL = 0x20, AFRH = 0x24 };
enum { CR1 = 0x00, CR3 = 0x08, BRR = 0x0c, ISR = 0x1c, RDR = 0x24, TDR = 0x28 };

#if BOARD_CLOCK_HZ != 80000000
#error "this driver sets the clock to 80 MHz; change it together with clock_hz"
#endif

static void set_up_clock(void) {
    /* Three wait states, with prefetch and both caches on. */
    FLASH_ACR = 3 | 7u << 8;
    while ((FLASH_ACR & 15) != 3) {}
    RCC(CR) |= 1u << 8;
    while (!(RCC(CR) & 1u << 10)) {}
    /* The PLL's R output: HSI16 / 2 * 20 / 2. */
    RCC(PLLCFGR) = 2 | 1u << 4 | 20u << 8 | 1u << 24;
    RCC(CR) |= 1u << 24;
    while (!(RCC(CR) & 1u << 25)) {}
    RCC(CFGR) |= 3;
    while ((RCC(CFGR) >> 2 & 3) != 3) {}
}

void board_setup(void) {
    set_up_clock();
    /* Clocks for PWR, port G and the UART. Reading back gives them time to start. */
    RCC(APB1ENR1) |= 1u << 28;
    RCC(AHB2ENR) |= 1u << 6;
    RCC(APB1ENR2) |= 1;
    (void)RCC(APB1ENR2);
    /* Port G has a supply of its own, and is cut off until that is declared valid. */
    PWR_CR2 |= 1u << 9;
    GPIOG(AFRL) |= 8u << 28;
    GPIOG(AFRH) |= 8;
    GPIOG(MODER) = (GPIOG(MODER) & ~(0xfu << 14)) | 0xau << 14;
    LPUART(BRR) = (uint32_t)((256ull * BOARD_CLOCK_HZ + BOARD_BAUD / 2) / BOARD_BAUD);
    /* An overrun does not stop the receiver; a frame's checksum shows the loss. */
    LPUART(CR3) = 1u << 12;
    LPUART(CR1) = 1u << 3 | 1u << 2 | 1;
}

void board_put(uint8_t byte) {
    while (!(LPUART(ISR) & 1u << 7)) {}
    LPUART(TDR) = byte;
}

uint8_t board_get(void) {
    while (!(LPUART(ISR) & 1u << 5)) {}
    return (uint8_t)LPUART(RDR);
}
