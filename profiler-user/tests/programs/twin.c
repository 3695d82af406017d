/* Built twice, with another ENTRY and FRAME_BYTES: the same addresses, other names and unwind rules. */
#include "known.h"

FRAME void ENTRY(long ms) {
    volatile char frame[FRAME_BYTES];
    frame[0] = 0;
    BURN_MS(ms + frame[0]);
}

FRAME void doze(long ms) {
    usleep(1000 * ms);
    KEEP_FRAME();
}
