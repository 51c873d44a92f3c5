//go:build unix && !linux

package launch

import (
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

// startTethered starts cmd so that its whole group dies with the launcher, even
// if that is killed outright: a shell in the group waits for the end of a pipe.
func (p *process) startTethered(cmd *exec.Cmd) error {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	p.ours, p.theirs = append(p.ours, ours), append(p.theirs, theirs)
	if err := cmd.Start(); err != nil {
		return err
	}
	group := cmd.Process.Pid
	keeper := exec.Command("/bin/sh", "-c", `trap '' HUP INT QUIT TERM USR1 USR2; read x; kill -s KILL -- "-$0"`, strconv.Itoa(group))
	keeper.Stdin = theirs
	keeper.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	if keeper.Start() == nil { // It fails if the group has already ended.
		p.keeper = keeper.Process.Pid
		go func() { _ = keeper.Wait() }()
	}
	return nil
}
