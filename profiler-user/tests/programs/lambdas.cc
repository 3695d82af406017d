// Functions that g++ gives no mangled name. Each holds one mark. The tests know the lines of the lambdas.
#define MARK(name) __asm__ volatile(#name ": nop")

namespace {
struct Reader { __attribute__((always_inline)) void run() { MARK(in_reader); } };
struct Writer { __attribute__((always_inline)) void run() { MARK(in_writer); } };
}

template <class Work> inline __attribute__((always_inline)) void apply(Work work) { work(); }

__attribute__((noipa)) void parse() {
    apply([] { MARK(in_first); });
    apply([] { MARK(in_second); });
    Reader().run();
    Writer().run();
}

int main() { parse(); }
