package progress

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/sched/poll"
)

// A pipeSource posts a completion for each byte that it reads.
type pipeSource struct {
	fd    int
	queue *Queue
}

func (p pipeSource) Arm()    {}
func (p pipeSource) Notify() {}

func (p pipeSource) Poll() bool {
	var b [1]byte
	n, _ := unix.Read(p.fd, b[:])
	if n > 0 {
		p.queue.Post(Completion{Token: uint64(b[0])})
	}
	return n > 0
}

// The loop has no watchdog, so only the descriptor can tell of work.
func TestAnEventLoopSleepsOnTheDescriptor(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	g, l := NewGroup(0), new(Loop)
	must(g.Add(l))
	defer l.Set.Close()
	q := g.NewQueue()
	defer q.Close()
	var pipe [2]int
	must(unix.Pipe2(pipe[:], unix.O_NONBLOCK))
	defer unix.Close(pipe[0])
	defer unix.Close(pipe[1])
	_, err := l.Set.Add(pipeSource{pipe[0], q}, pipe[0], poll.Syscall)
	must(err)
	fd, err := q.Descriptor()
	must(err)
	readable := func() bool {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return n > 0
	}
	for i := range uint64(200) {
		if !q.Arm() || readable() {
			t.Fatalf("round %d: an idle queue does not let its loop sleep", i)
		}
		if i%3 == 0 {
			q.Post(Completion{Token: i})
		} else {
			_, err = unix.Write(pipe[1], []byte{byte(i)})
			must(err)
		}
		var token uint64
		if !readable() || q.Poll(1, func(_ int, c *Completion) { token = c.Token }) != 1 || token != i {
			t.Fatalf("round %d: work did not wake the loop", i)
		}
	}
}
