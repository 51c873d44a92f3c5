package rig

import (
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { Main(m) }

var deniedAtStart = memfdDenied()

func memfdDenied() bool {
	fd, err := unix.MemfdCreate("probe", 0)
	if err == nil {
		unix.Close(fd)
	}
	return errors.Is(err, unix.EPERM)
}

var witness = NewRole("witness", func(p *Parent) error {
	for question := range p.Lines() {
		switch question {
		case "pid":
			p.Say(os.Getpid())
		case "uid":
			p.Say(os.Getuid())
		case "shm":
			var fs unix.Statfs_t
			p.Say(unix.Statfs("/dev/shm", &fs), fs.Blocks)
		case "denied":
			p.Say(deniedAtStart, memfdDenied())
		case "deny":
			p.Say(Deny("memfd_create"))
		case "listen":
			l, err := net.Listen("tcp", ":7000")
			if err != nil {
				return err
			}
			defer l.Close()
			p.Say("listening")
		default:
			return nil
		}
	}
	return nil
})

func TestOptionsTakeEffect(t *testing.T) {
	for name, c := range map[string]struct {
		options  Options
		dialogue []string
	}{
		"deny":       {Options{Deny: []string{"memfd_create"}}, []string{"denied", "true true"}},
		"deny later": {Options{}, []string{"denied", "false false", "deny", "<nil>", "denied", "false true"}},
		"user":       {Options{User: 65534}, []string{"uid", "65534"}},
		"container":  {Options{Container: true}, []string{"pid", "1", "shm", "<nil> 1"}},
	} {
		t.Run(name, func(t *testing.T) {
			CheckLeaks(t)
			child := witness.Start(t, c.options)
			for i := 0; i < len(c.dialogue); i += 2 {
				child.Say(c.dialogue[i])
				child.Expect(c.dialogue[i+1])
			}
			child.Say("bye")
			child.Wait()
		})
	}
}

func TestFrozenChildIsSilent(t *testing.T) {
	c := witness.Start(t, Options{})
	c.Freeze()
	c.Say("denied")
	select {
	case line := <-c.lines:
		t.Fatalf("a frozen child said %q", line)
	case <-time.After(100 * time.Millisecond):
	}
	c.Resume()
	c.Expect("false false")
}

func TestDrop(t *testing.T) {
	a, b := NewNetns(t), NewNetns(t)
	a.Join(b, "eth0", "10.0.0.1/24", "10.0.0.2/24")
	c := witness.Start(t, Options{Net: b})
	c.Say("listen")
	c.Expect("listening")
	dial := func(limit time.Duration) error {
		return a.Do(func() error {
			conn, err := net.DialTimeout("tcp", "10.0.0.2:7000", limit)
			if err == nil {
				conn.Close()
			}
			return err
		})
	}
	check(t, dial(10*time.Second))
	b.Drop(100)
	if err := dial(100 * time.Millisecond); !os.IsTimeout(err) || b.Dropped() == 0 {
		t.Fatalf("dial through a dead link: %v, with %d packets dropped", err, b.Dropped())
	}
	b.Drop(0)
	check(t, dial(10*time.Second))
}
