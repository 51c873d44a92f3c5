package connect

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
)

// undo holds what ends the shortages of a process.
var undo []func() error

func lower(resource int, value uint64) error {
	var old syscall.Rlimit
	if err := syscall.Getrlimit(resource, &old); err != nil {
		return err
	}
	undo = append(undo, func() error { return syscall.Setrlimit(resource, &old) })
	return syscall.Setrlimit(resource, &syscall.Rlimit{Cur: value, Max: old.Max})
}

// spareOnly uses up all descriptors but a number.
func spareOnly(_ *puppet, arg string) (any, error) {
	spare, _ := strconv.Atoi(arg)
	if err := lower(syscall.RLIMIT_NOFILE, 128); err != nil {
		return nil, err
	}
	var files []*os.File
	for f, err := os.Open(os.DevNull); err == nil; f, err = os.Open(os.DevNull) {
		files = append(files, f)
	}
	for i, f := range files {
		if i < spare {
			f.Close()
		} else {
			undo = append(undo, f.Close)
		}
	}
	return "ok", nil
}

func init() {
	commands["spare-descriptors"] = spareOnly
	commands["limit-address-space"] = func(*puppet, string) (any, error) {
		return "ok", lower(syscall.RLIMIT_AS, uint64(rig.Measure().Virtual+1<<30))
	}
	// The Go runtime would not survive a limit on memory tight enough to refuse a
	// ring. One on the size of files makes the kernel refuse shared memory alone.
	commands["limit-shared-memory"] = func(*puppet, string) (any, error) { return "ok", lower(syscall.RLIMIT_FSIZE, 4096) }
	commands["alloc-4GiB"] = func(p *puppet, _ string) (any, error) {
		size := int64(4 << 30)
		region, err := p.w.Alloc(int(size), weft.RemoteAll)
		if err != nil {
			return nil, err
		}
		return "ok", region.Close()
	}
	commands["recover"] = func(*puppet, string) (any, error) {
		var err error
		for _, f := range undo {
			err = errors.Join(err, f())
		}
		undo = nil
		return "ok", err
	}
}

const tooMany = "too many open files"

// Each further spare descriptor moves the shortage to a later step of connecting.
func TestOutOfDescriptorsAtEveryStep(t *testing.T) {
	for _, side := range []string{"dialler", "listener"} {
		t.Run(side, func(t *testing.T) {
			// A dial that comes before the last endpoint has gone would open another shard, which keeps its descriptors.
			env := []string{shmOrTCP, "WEFT_SHARDS=1"}
			client, server := startProcess(t, rig.Options{}, env...), startProcess(t, rig.Options{}, env...)
			dialString := server.do("listen", "127.0.0.1:0")
			short, least := client, 0
			if side == "listener" {
				short, least = server, 1 // with none, the dial waits
			}
			idle := short.number("descriptors")
			for spare := least; ; spare++ {
				short.do("spare-descriptors", spare)
				answer := client.try("dial", dialString)
				switch {
				case !strings.HasPrefix(answer, "error:"):
					client.do("exercise")
				case side == "listener":
					wantLog(t, server.Log, "WARN", tooMany)
				case !strings.Contains(answer, tooMany):
					t.Errorf("with %d spare: %s", spare, answer)
				}
				short.do("recover")
				client.wantDial(dialString, "shm")
				if !rig.Eventually(10*time.Second, func() bool { return short.number("descriptors") <= idle }) {
					t.Fatalf("with %d spare, descriptors leaked", spare)
				}
				if answer == "shm" {
					break
				}
			}
			wantLog(t, short.Log, "transport=shm", tooMany)
		})
	}
}

func TestListenerWaitsOutAShortage(t *testing.T) {
	client, server := startProcess(t, rig.Options{}), startProcess(t, rig.Options{})
	dialString := server.do("listen", "127.0.0.1:0")
	server.do("spare-descriptors", 0)
	if answer := server.try("listen", "127.0.0.1:0"); !strings.Contains(answer, tooMany) {
		t.Errorf("Listen gave %s", answer)
	}
	client.Say("dial", dialString)
	wantLog(t, server.Log, "WARN", "cannot accept", tooMany)

	const window = 400 * time.Millisecond
	before := server.number("cpu")
	time.Sleep(window)
	if used := time.Duration(server.number("cpu") - before); used > window/10 {
		t.Errorf("the listener used %v of %v", used, window)
	}
	if n := strings.Count(server.Log(), "cannot accept"); n != 1 {
		t.Errorf("it warned %d times", n)
	}
	server.do("recover")
	client.Expect("shm")
	client.do("exercise")
}

func TestStrangersCannotKeepEveryDescriptor(t *testing.T) {
	client, server := startProcess(t, rig.Options{}), startProcess(t, rig.Options{})
	dialString := server.do("listen", "127.0.0.1:0")
	port, _ := parts(dialString)
	server.do("spare-descriptors", 32)
	for range 40 {
		rawDial(t, "127.0.0.1:"+port)
	}
	wantLog(t, server.Log, "cannot accept", tooMany)
	client.do("dial", dialString)
	client.do("exercise")
	if took := time.Duration(client.number("took")); took > 5*time.Second {
		t.Errorf("the peer waited %v, for the strangers to time out", took)
	}
}

func TestOutOfMemory(t *testing.T) {
	client, server := startProcess(t, rig.Options{}, shmOrTCP), startProcess(t, rig.Options{}, shmOrTCP)
	dialString := server.do("listen", "127.0.0.1:0")
	for _, short := range []process{client, server} {
		short.do("limit-shared-memory")
		client.wantDial(dialString, "tcp")
		wantLog(t, short.Log, "transport=shm", "ftruncate")
		short.do("recover")
		client.wantDial(dialString, "shm")
	}

	server.do("limit-address-space")
	if answer := server.try("alloc-4GiB"); !strings.Contains(answer, "cannot allocate memory") {
		t.Errorf("Alloc gave %s", answer)
	}
	client.wantDial(dialString, "shm")
	server.do("recover")
	server.do("alloc-4GiB")
}

func TestThousandDialsAtOnce(t *testing.T) {
	const dials = 1000
	for _, transport := range []string{"shm", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			env := []string{"WEFT_LOG=warn", "WEFT_SECRET=" + secret, "WEFT_TRANSPORTS=tcp," + transport}
			client, server := startProcess(t, rig.Options{}, env...), startProcess(t, rig.Options{}, env...)
			got := client.do("dial-many", dials, server.do("listen", "127.0.0.1:0"))
			if want := fmt.Sprint(map[string]int{transport: dials}); got != want || server.number("accepted") != dials {
				t.Errorf("connected %s and accepted %d", got, server.number("accepted"))
			}
		})
	}
}
