/* A function that nothing calls. The linker removes it, and leaves its DWARF at address 0, over the first code. */
volatile long removed_sum;
#define FOUR(code) code code code code

static inline __attribute__((always_inline)) void removed_inline(void) { FOUR(FOUR(FOUR(FOUR(FOUR(removed_sum += 3; removed_sum ^= 5;))))) }
void removed_function(void) { removed_inline(); }
