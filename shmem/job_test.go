package shmem_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/job/launch"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/shmem"
)

// programVariable makes the test binary a PE that runs one of programs.
const programVariable = "WEFTTEST_PROGRAM"

// A program is what each PE does between Init and Close. It fails by panicking.
type program func(pe *shmem.PE)

var programs = map[string]program{}

// declare makes a program available to other processes, and returns its name.
func declare(name string, p program) string {
	programs[name] = p
	return name
}

func TestMain(m *testing.M) {
	name := os.Getenv(programVariable)
	if name == "" {
		os.Exit(m.Run())
	}
	pe, err := shmem.Init(context.Background(), weft.Config{})
	if err == nil {
		err = programs[name].run(pe)
	}
	if err == nil {
		err = pe.Close()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (p program) run(pe *shmem.PE) (err error) {
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%v\n%s", failure, debug.Stack())
		}
	}()
	p(pe)
	return nil
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func get[T any](v T, err error) T {
	must(err)
	return v
}

func assert(ok bool, format string, args ...any) {
	if !ok {
		panic(fmt.Sprintf(format, args...))
	}
}

func same[T comparable](what string, got, want []T) {
	assert(len(got) == len(want), "%s: %d elements, want %d", what, len(got), len(want))
	for i := range got {
		if got[i] != want[i] {
			panic(fmt.Sprintf("%s: element %d of %d is %.100s, want %.100s", what, i, len(got), fmt.Sprint(got[i]), fmt.Sprint(want[i])))
		}
	}
}

// fails asserts that err has the text, and matches kind unless that is nil.
func fails(err, kind error, text string) {
	assert(err != nil && strings.Contains(err.Error(), text) && (kind == nil || errors.Is(err, kind)),
		"got %v, want an error with %q that matches %v", err, text, kind)
}

func errorOf[T any](_ T, err error) error { return err }

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// inProcess runs a program with Run, on shm where that exists and on tcp.
func inProcess(t *testing.T, n int, p program) {
	t.Helper()
	rig.CheckLeaks(t)
	for _, transports := range [][]string{nil, {"tcp"}} {
		if err := shmem.Run(patient(t), n, weft.Config{Transports: transports}, p.run); err != nil {
			t.Errorf("%d PEs, transports %v: %v", n, transports, err)
		}
	}
}

// A setting says how the processes of a job reach each other.
type setting struct {
	name    string
	arrange func(t *testing.T, job *launch.Job)
}

func over(transport string) setting {
	return setting{transport, func(t *testing.T, job *launch.Job) {
		if transport != "tcp" {
			rig.NeedLinux(t)
		}
		job.Env = append(job.Env, "WEFT_TRANSPORTS="+transport, hostsVariable+"=apart")
		if transport == "shm" {
			job.Env = append(job.Env, hostsVariable+"=together")
		}
	}}
}

// hostsVariable tells a PE who should share memory with it.
const hostsVariable = "WEFTTEST_HOSTS"

// hostOf spreads ranks unevenly over three hosts, and not in runs.
func hostOf(rank int) int { return []int{0, 1, 0, 0, 2, 1, 0}[rank%7] }

// mixed has network namespaces stand for hosts: shm within each and tcp between them.
var mixed = setting{"mixed", func(t *testing.T, job *launch.Job) {
	bridge := rig.NewNetns(t)
	nsenter := rig.NeedTool(t, "nsenter")
	bridge.IP("link add br0 type bridge", "link set br0 up")
	var paths []string
	for i := range 3 {
		host, device := rig.NewNetns(t), fmt.Sprint("eth", i)
		host.Join(bridge, device, fmt.Sprintf("10.7.0.%d/24", i+1), fmt.Sprintf("10.8.%d.1/24", i))
		bridge.IP("link set " + device + " master br0")
		err := host.Do(func() error {
			f, err := os.Open("/proc/thread-self/ns/net")
			if err == nil {
				t.Cleanup(func() { f.Close() })
				paths = append(paths, fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd()))
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	job.Env = append(job.Env, "WEFT_TRANSPORTS=shm,tcp", hostsVariable+"=mixed")
	job.Prepare = func(rank int, cmd *exec.Cmd) {
		cmd.Path, cmd.Args = nsenter, slices.Concat([]string{nsenter, "--net=" + paths[hostOf(rank)]}, cmd.Args)
	}
}}

var settings = []setting{over("shm"), over("tcp"), mixed}

// launchJob runs a program in n processes, and returns their labelled output.
func launchJob(t *testing.T, s setting, n int, name string, env ...string) (string, error) {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("the launcher needs Unix")
	}
	binary, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	job := launch.Job{Size: n, Args: []string{binary}, Stdout: &out, Stderr: &out, Label: true, Grace: 20 * time.Second}
	job.Env = append(env, programVariable+"="+name, "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	s.arrange(t, &job)
	err = launch.Run(patient(t), job)
	return out.String(), err
}

// inProcesses fails the test unless a program succeeds and prints nothing.
func inProcesses(t *testing.T, s setting, n int, name string) {
	t.Helper()
	if out, err := launchJob(t, s, n, name); err != nil || out != "" {
		t.Fatalf("%v\n%.6000s", err, out)
	}
}
