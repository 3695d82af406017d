// A web server whose handlers queue for one mutex.
package main

import (
	"log"
	"net/http"
	"sync"
	"time"
)

var stats sync.Mutex

func callBackend() { time.Sleep(2 * time.Millisecond) }

func updateStats() {
	stats.Lock()
	defer stats.Unlock()
	callBackend()
}

func main() {
	http.HandleFunc("/", func(http.ResponseWriter, *http.Request) { updateStats() })
	log.Fatal(http.ListenAndServe("127.0.0.1:8080", nil))
}
