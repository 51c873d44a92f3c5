package launch

import (
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// startTethered starts cmd so that its whole group dies with the launcher, even
// if that is killed outright.
//
// The process inherits the reading end of a pipe that is never written. The
// kernel signals a pipe's owner when the last writer goes; here the owner is the
// group and the signal is SIGKILL. The group has no number before the process has
// started, so for a moment only Pdeathsig holds, which reaches the process alone.
// It also covers one that closes descriptors it does not know.
func (p *process) startTethered(cmd *exec.Cmd) error {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	p.ours = append(p.ours, ours)
	if _, err := p.hand(cmd, theirs); err != nil {
		return err
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	if err := cmd.Start(); err != nil {
		return err
	}
	for _, set := range [][2]int{
		{unix.F_SETOWN, -cmd.Process.Pid},
		{unix.F_SETSIG, int(unix.SIGKILL)},
		{unix.F_SETFL, unix.O_ASYNC},
	} {
		if _, err := unix.FcntlInt(theirs.Fd(), set[0], set[1]); err != nil {
			break // Some sandboxes lack these. Pdeathsig still holds.
		}
	}
	return nil
}
