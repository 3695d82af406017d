// Go whose answer is known. The first argument names the scenario.
package main

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"runtime/pprof"
	"sync"
	"time"
)

var (
	stock, ledger sync.Mutex
	sink          uint64
)

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func mix(x uint64) uint64 { return x*31 + x>>7 }

func scramble(x uint64) uint64 { return mix(mix(x)) ^ mix(x+1) }

//go:noinline
func checksum() {
	for end := time.Now().Add(500 * time.Millisecond); time.Now().Before(end); {
		for i := 0; i < 1_000_000; i++ {
			sink = scramble(sink)
		}
	}
}

func recount() { time.Sleep(3 * time.Millisecond) }

func reserve() {
	stock.Lock()
	recount()
	stock.Unlock()
}

func awaitQuote() {
	quote := make(chan int)
	time.AfterFunc(10*time.Millisecond, func() { quote <- 1 })
	<-quote
}

func awaitEither(never chan int) {
	select {
	case <-never:
	case <-time.After(5 * time.Millisecond):
	}
}

func callBank(address string) {
	bank, err := net.Dial("tcp", address)
	must(err)
	_, _ = bank.Read(make([]byte, 1))
}

func pay(address string) { callBank(address) }

func worker(tasks chan func()) {
	for task := range tasks {
		task()
	}
}

func pool(size int) chan func() {
	tasks := make(chan func())
	for i := 0; i < size; i++ {
		go worker(tasks)
	}
	return tasks
}

// Eight workers take orders, one waits for a peer that never answers, and so many have no work.
func shop(idle int, duration time.Duration) {
	bank, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	pool(idle) <- func() { pay(bank.Addr().String()) }
	orders, never := pool(8), make(chan int)
	fmt.Println("ready")
	for end := time.Now().Add(duration); time.Now().Before(end); {
		orders <- func() { reserve(); awaitQuote(); awaitEither(never) }
	}
	must(bank.Close())
}

func transfer(from, to *sync.Mutex) {
	from.Lock()
	time.Sleep(10 * time.Millisecond)
	to.Lock()
}

func refund() { transfer(&ledger, &stock) }

type connectionPool chan struct{}

func (p connectionPool) Get() { <-p }

// Ten goroutines take turns at one connection.
func fanOut() {
	connections, all := make(connectionPool, 1), sync.WaitGroup{}
	connections <- struct{}{}
	for i := 0; i < 10; i++ {
		all.Add(1)
		go func() {
			defer all.Done()
			connections.Get()
			time.Sleep(100 * time.Millisecond)
			connections <- struct{}{}
		}()
	}
	all.Add(1)
	go download(&all)
	all.Wait()
}

func download(all *sync.WaitGroup) {
	time.Sleep(time.Second)
	all.Done()
}

var kept [256][]byte

// Much of its time is on the thread's own stack: in the allocator, and in the kernel's clock.
//
//go:noinline
func garbage() {
	for start, i := time.Now(), 0; time.Since(start) < 3*time.Second; i++ {
		kept[i%len(kept)] = make([]byte, 40_000)
	}
}

func main() {
	switch os.Args[1] {
	case "inlined":
		checksum()
	case "garbage":
		garbage()
	case "shop":
		runtime.SetBlockProfileRate(1)
		shop(100, 3*time.Second)
		must(pprof.Lookup("block").WriteTo(os.Stdout, 1))
	case "fan":
		fanOut()
	case "crowd":
		shop(100_000, time.Hour)
	case "deadlock":
		pool(3)
		go refund()
		go transfer(&stock, &ledger)
		time.Sleep(100 * time.Millisecond)
		fmt.Println("ready")
		time.Sleep(time.Hour)
	}
}
