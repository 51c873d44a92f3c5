package connect

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
)

func TestTenThousandDialsAtOnce(t *testing.T) {
	count := 10_000
	if rig.Race {
		count = 1000 // The race detector allows fewer goroutines, and is slow.
	}
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil || limit.Max < uint64(count)+2000 {
		rig.Unavailable(t, "a process may have only %d descriptors (%v)", limit.Max, err)
	}
	for _, transport := range []string{"shm", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			env := []string{"WEFT_LOG=warn", "WEFT_SECRET=" + secret, "WEFT_TRANSPORTS=" + transport}
			client, server := startProcess(t, rig.Options{}, env...), startProcess(t, rig.Options{}, env...)
			got := client.do("dial-many", count, server.do("listen", "127.0.0.1:0"))
			if want := fmt.Sprint(map[string]int{transport: count}); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}
