// Spends its time in the C++ runtime's unwinder, which ends by rewriting the stack.
volatile int sum;
struct Guard { __attribute__((noipa)) ~Guard() { sum = 1; } };

__attribute__((noipa)) void thrower() { throw 1; }
__attribute__((noipa)) void middle() { Guard guard; thrower(); }
__attribute__((noipa)) void catcher() { try { middle(); } catch (int) { sum = 2; } }

int main() { for (int i = 0; i < 150000; i++) catcher(); }
