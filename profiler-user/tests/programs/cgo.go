// Spends its time in C code that Go calls, and in Go code that C calls back: for a second, or as long as its argument says.
package main

/*
void goLeaf(void);
__attribute__((noipa)) static void c_leaf(void) { for (volatile int i = 0; i < 100000; i++) {} }
__attribute__((noipa)) static void c_outer(void) { c_leaf(); goLeaf(); __asm__ volatile(""); }
*/
import "C"

import (
	"os"
	"time"
)

var sum int

//export goLeaf
//go:noinline
func goLeaf() {
	for i := 0; i < 100000; i++ {
		sum += i
	}
}

//go:noinline
func outer() {
	C.c_outer()
}

func main() {
	length := time.Second
	if len(os.Args) > 1 {
		length, _ = time.ParseDuration(os.Args[1])
	}
	for start := time.Now(); time.Since(start) < length; {
		outer()
	}
}
