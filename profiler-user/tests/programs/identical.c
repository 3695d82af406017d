/* Two functions with the same code, of which a linker may keep one. */
volatile int sum;

static inline __attribute__((always_inline)) void in_scan(void) { sum += 3; }
static inline __attribute__((always_inline)) void in_count(void) { sum += 3; }
__attribute__((noipa)) void scan(void) { in_scan(); }
__attribute__((noipa)) void count(void) { in_count(); }

int main(void) { scan(); count(); }
