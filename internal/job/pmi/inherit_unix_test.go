//go:build unix

package pmi

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// besideMPI joins a job of weft's launcher as its rank 0, and also returns the socket as an MPI library would use it.
func besideMPI(t *testing.T, server *Server) (Launcher, *os.File) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	must(t, err)
	served, shared := os.NewFile(uintptr(fds[0]), "launcher"), os.NewFile(uintptr(fds[1]), "rank")
	t.Cleanup(func() { shared.Close() })
	go func() {
		defer served.Close()
		_ = server.Serve(0, served) // The test looks at the replies.
	}()
	for _, setting := range Environ(fds[1], 0, server.size) {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
	launcher, err := joinInherited(t.Context())
	must(t, err)
	t.Cleanup(launcher.Close)
	return launcher, shared
}

// A PE finds another gone at any time, such as while MPI is saying goodbye to the launcher.
func TestBlameLeavesMPIItsReplies(t *testing.T) {
	server := NewServer(2, nil)
	launcher, shared := besideMPI(t, server)
	must(t, launcher.StandAside(t.Context()))
	replies := bufio.NewReader(shared)
	for _, c := range [][2]string{{"get_appnum", "appnum"}, {"finalize", "finalize_ack"}} {
		fmt.Fprintf(shared, "cmd=%s\n", c[0])
		launcher.Blame(1)
		if reply, err := readLine(replies); reply["cmd"] != c[1] {
			t.Fatalf("the reply to %s is %v, %v", c[0], reply, err)
		}
	}
	if other, ok := server.Blamed(0); !ok || other != 1 {
		t.Errorf("the launcher has heard of rank %d, %v", other, ok)
	}
}
