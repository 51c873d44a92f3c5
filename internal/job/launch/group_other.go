//go:build unix && !linux

package launch

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
)

// awaitExit waits for the process to end. The keeper keeps its group's number taken.
func (p *process) awaitExit() (status syscall.WaitStatus, err error) {
	if err = p.cmd.Wait(); p.cmd.ProcessState == nil {
		return status, err
	}
	return p.cmd.ProcessState.Sys().(syscall.WaitStatus), nil
}

// release has nothing to do: the keeper ends with its group.
func (p *process) release() {}

// living maps each process that has not ended to its group.
func living() map[int]int {
	groups := make(map[int]int)
	table, _ := exec.Command("ps", "-A", "-o", "pid=", "-o", "pgid=", "-o", "state=").Output()
	for line := range strings.Lines(string(table)) {
		var pid, group int
		var state string
		if _, err := fmt.Sscan(line, &pid, &group, &state); err == nil && state[0] != 'Z' {
			groups[pid] = group
		}
	}
	return groups
}
