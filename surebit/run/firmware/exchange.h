/* A harness defines surebit_exchange, which takes one question and gives its answer. The machine moves the bytes. */
#include <stddef.h>

void surebit_exchange(void);
void surebit_take(void *to, size_t size);
void surebit_give(const void *from, size_t size);
