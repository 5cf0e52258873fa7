/* An exchange between two buffers. */
#include "exchange.h"

static const unsigned char *question;
static unsigned char *answer;

void surebit_take(void *to, size_t size) {
    for (unsigned char *at = to; size--;) *at++ = *question++;
}

void surebit_give(const void *from, size_t size) {
    for (const unsigned char *at = from; size--;) *answer++ = *at++;
}

void surebit_answer(const void *question_buffer, void *answer_buffer) {
    question = question_buffer;
    answer = answer_buffer;
    surebit_exchange();
}
