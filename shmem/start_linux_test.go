package shmem_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/job/launch"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/shmem"
)

var sizing = declare("sizing", func(pe *shmem.PE) { fmt.Println(pe.Size()) })

// parent starts a program by itself, and then as a job of its own.
var parent = declare("parent", func(pe *shmem.PE) {
	binary := get(os.Executable())
	must(os.Setenv(programVariable, sizing))
	out, err := exec.Command(binary).CombinedOutput()
	assert(err == nil && string(out) == "1\n", "a PE's child: %v, %s", err, out)
	if pe.Rank() == 0 {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		var out bytes.Buffer
		err := launch.Run(ctx, launch.Job{Size: 2, Args: []string{binary}, Stdout: &out, Stderr: &out})
		assert(err == nil && out.String() == "2\n2\n", "a PE's job: %v, %s", err, &out)
	}
})

func TestProgramThatAPEStartsIsAJobOfOne(t *testing.T) {
	// Slurm sets its own variables beside those of PMI.
	for _, env := range [][]string{nil, {"SLURM_PROCID=1", "SLURM_NTASKS=2", "PMIX_RANK=1"}} {
		if out, err := launchJob(t, over("shm"), 2, parent, env...); err != nil || out != "" {
			t.Errorf("with %v: %v\n%s", env, err, out)
		}
	}
}

// hostWith makes a host whose loopback is changed by these commands, and returns the way into it.
func hostWith(t *testing.T, commands ...string) []string {
	host, nsenter := rig.NewNetns(t), rig.NeedTool(t, "nsenter")
	host.IP(append([]string{"link set lo up"}, commands...)...)
	var f *os.File
	must(host.Do(func() (err error) {
		f, err = os.Open("/proc/thread-self/ns/net")
		return err
	}))
	t.Cleanup(func() { f.Close() })
	return []string{nsenter, fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), f.Fd())}
}

const dropIPv4 = "addr del 127.0.0.1/8 dev lo"

func TestJobWhereLoopbackHasOneFamily(t *testing.T) {
	for _, change := range []string{dropIPv4, "addr del ::1/128 dev lo"} {
		enter := hostWith(t, change)
		for _, transport := range []string{"shm", "tcp"} {
			inProcesses(t, setting{transport, func(t *testing.T, job *launch.Job) {
				over(transport).arrange(t, job)
				job.Args = append(enter[:2:2], job.Args...)
			}}, 3, brief)
		}
	}
}

// separately starts a process for each entry of ranks, the last one first, with
// those variables. It returns what each printed, with its error.
func separately(t *testing.T, enter []string, name string, ranks ...string) []string {
	results := make([]string, len(ranks))
	var all sync.WaitGroup
	for i := len(ranks) - 1; i >= 0; i-- {
		cmd := exec.CommandContext(patient(t), enter[0], enter[1], get(os.Executable()))
		cmd.Env = append(os.Environ(), programVariable+"="+name, "GORACE=atexit_sleep_ms=0 halt_on_error=1",
			"MASTER_ADDR=localhost", fmt.Sprint("WORLD_SIZE=", len(ranks)), "WEFT_SECRET=shared", fmt.Sprint("RANK=", i))
		cmd.Env = append(cmd.Env, strings.Fields(ranks[i])...)
		all.Go(func() {
			out, err := cmd.CombinedOutput()
			if results[i] = string(out); err != nil {
				results[i] += err.Error()
			}
		})
		time.Sleep(10 * time.Millisecond)
	}
	all.Wait()
	return results
}

func TestJobFromRankAndWorldSize(t *testing.T) {
	const torchrun = "MASTER_ADDR=127.0.0.1 MASTER_PORT=7000 TORCHELASTIC_USE_AGENT_STORE=True"
	host := hostWith(t)
	for name, results := range map[string][]string{
		"everything": separately(t, host, everything, "", "", "WEFT_TRANSPORTS=tcp"),
		"children":   separately(t, host, parent, "", ""),
		"IPv6":       separately(t, hostWith(t, dropIPv4), brief, "", "MASTER_ADDR=[::1]"),
		"torchrun":   separately(t, host, brief, torchrun, "MASTER_PORT=7001"),
		"port":       separately(t, host, brief, torchrun+" WEFT_MASTER_PORT=7005", "MASTER_PORT=7005"),
		"Kubeflow":   separately(t, host, brief, "", "MASTER_ADDR=127.0.0.5"),
		"quotes":     separately(t, host, brief, `MASTER_ADDR="LocalHost"`, `MASTER_ADDR='127.0.0.1' RANK="1"`),
		"Slurm":      separately(t, host, brief, "PMI_FD=9 PMI_RANK=0 PMI_SIZE=1", "PMI_FD=9 PMI_RANK=0 PMI_SIZE=1"),
	} {
		if out := strings.Join(results, ""); out != "" {
			t.Errorf("%s: %s", name, out)
		}
	}
}

func TestRanksThatCannotFormAJobAllSayWhy(t *testing.T) {
	host := hostWith(t)
	for text, ranks := range map[string][]string{
		"two processes have RANK=1":                  {"", "", "RANK=1"},
		"WORLD_SIZE is 2 on rank 0, but 3 on rank 1": {"", "WORLD_SIZE=3"},
		"needs the same secret":                      {"WEFT_SECRET=", "WEFT_SECRET="},
	} {
		for rank, out := range separately(t, host, brief, ranks...) {
			if !strings.Contains(out, text) {
				t.Errorf("rank %d: want %q in: %s", rank, text, out)
			}
		}
	}
}

var quitting = declare("quitting", func(pe *shmem.PE) {
	if fmt.Sprint(pe.Rank()) == os.Getenv(victimVariable) {
		pe.Abort(7)
	}
	must(pe.Barrier())
})

func TestAbortWithoutALauncherEndsTheOthers(t *testing.T) {
	for victim := range 2 {
		env := fmt.Sprint(victimVariable, "=", victim)
		results := separately(t, hostWith(t), quitting, env, env)
		if results[victim] != "exit status 7" || !strings.Contains(results[1-victim], fmt.Sprint("lost rank ", victim)) {
			t.Errorf("rank %d aborts: %q", victim, results)
		}
	}
}
