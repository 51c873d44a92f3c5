package connect

import (
	"strings"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
)

const shmOrTCP = "WEFT_TRANSPORTS=shm,tcp"

func TestConfinedProcessesConnect(t *testing.T) {
	rig.NeedLinux(t)
	var (
		free      = rig.Options{}
		noMemfd   = rig.Options{Deny: []string{"memfd_create"}}
		container = rig.Options{Container: true}
		userA     = rig.Options{User: 2001}
		userB     = rig.Options{User: 2002}
	)
	for name, c := range map[string]struct {
		a, b              rig.Options
		secret            string
		transport, reason string // the reason is in the log of a
	}{
		"memfd_create denied to one":  {free, noMemfd, "", "tcp", "memfd_create"},
		"memfd_create denied to both": {noMemfd, noMemfd, "", "tcp", "memfd_create"},
		"same user":                   {userA, userA, "", "shm", ""},
		"different users":             {userA, userB, "", "tcp", "different users"},
		"different users with secret": {userA, userB, secret, "shm", "process_vm_readv"},
		"root and a user":             {free, userA, "", "tcp", "different users"},
		"root and a user with secret": {userA, free, secret, "shm", "process_vm_readv"},
		"two containers":              {container, container, "", "shm", "another PID namespace"},
		"a container and its host":    {container, free, "", "shm", "another PID namespace"},
	} {
		t.Run(name, func(t *testing.T) {
			env := []string{shmOrTCP, "WEFT_SECRET=" + c.secret}
			a, b := startProcess(t, c.a, env...), startProcess(t, c.b, env...)
			if c.b.Container && a.number("pid") != b.number("pid") {
				t.Fatal("the containers' PIDs differ")
			}
			a.wantDial(b.do("listen", "127.0.0.1:0"), c.transport)
			wantLog(t, a.Log, "reason=", c.reason)
			b.wantDial(a.do("listen", "127.0.0.1:0"), c.transport)
		})
	}
}

var needsShm = rig.NewRole("needs shm", func(p *rig.Parent) error {
	_, err := weft.NewWorker(allowing("shm"))
	p.Say(err)
	return nil
})

func TestRequiredTransportThatCannotWork(t *testing.T) {
	noMemfd := rig.Options{Deny: []string{"memfd_create"}}
	if said := needsShm.Start(t, noMemfd).Hear(); !hasLine(said, "memfd_create", "seccomp") {
		t.Errorf("NewWorker gave %s", said)
	}
	server := startProcess(t, noMemfd)
	answer := startProcess(t, rig.Options{}, "WEFT_TRANSPORTS=shm").try("dial", server.do("listen", "127.0.0.1:0"))
	if !strings.HasPrefix(answer, "error:") || !strings.Contains(answer, "memfd_create") {
		t.Errorf("Dial gave %s", answer)
	}
}
