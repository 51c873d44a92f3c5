package shmem_test

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/job/launch"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/shmem"
)

// victimVariable holds the rank that is to die.
const victimVariable = "WEFTTEST_VICTIM"

// dying returns a program in which all PEs repeat a step until the victim is
// killed in the middle. The rest exit as soon as they have said what they saw.
func dying(name string, prepare func(pe *shmem.PE, victim bool) (step func() error)) string {
	return declare(name, func(pe *shmem.PE) {
		victim := fmt.Sprint(pe.Rank()) == os.Getenv(victimVariable)
		a, step := get(shmem.Alloc[uint64](pe, 1)), prepare(pe, victim)
		must(pe.Barrier())
		if victim {
			time.AfterFunc(30*time.Millisecond, func() {
				fmt.Println("killed", time.Now().UnixNano())
				must(unix.Kill(os.Getpid(), unix.SIGKILL))
			})
		}
		var err error
		for err == nil {
			err = step()
		}
		fmt.Println("failed", time.Now().UnixNano(), err)
		text := "lost rank " + os.Getenv(victimVariable) + ":"
		fails(err, weft.ErrPeerLost, text)
		unanswered, answered := accesses(a, pe.Rank(), 0)
		for _, call := range append(append(unanswered, answered...), pe.Quiet, pe.Barrier, pe.Host().Barrier, a.Free) {
			fails(call(), weft.ErrPeerLost, text)
		}
		if pe.Rank()%2 == 0 {
			fails(pe.Close(), weft.ErrPeerLost, text)
		}
		os.Exit(0)
	})
}

var deaths = []string{
	dying("barrier", func(pe *shmem.PE, _ bool) func() error { return pe.Barrier }),
	dying("reduction", func(pe *shmem.PE, _ bool) func() error {
		data := make([]int, 20_000)
		return func() error {
			for i := range data {
				data[i] = 1
			}
			err := shmem.Reduce(pe.World(), data, shmem.Sum)
			for i := 0; err == nil && i < len(data); i++ {
				if data[i] != pe.Size() {
					panic("Reduce succeeded with a wrong sum")
				}
			}
			return err
		}
	}),
	dying("all-to-all", func(pe *shmem.PE, _ bool) func() error {
		return func() error { return longBlocks(pe, 4200, 0, false) }
	}),
	dying("lock", func(pe *shmem.PE, victim bool) func() error {
		lock := get(shmem.NewLock(pe))
		if victim {
			must(lock.Lock())
		}
		return lock.Lock
	}),
}

func TestEveryPELearnsWhichOneWasKilled(t *testing.T) {
	const size = 7
	for i, s := range settings {
		for j, death := range deaths {
			victim := []int{0, 1, 6}[(i+j)%3] // the tree's root, a branch and a leaf
			t.Run(fmt.Sprint(s.name, "/", death, "/", victim), func(t *testing.T) {
				out, err := launchJob(t, s, size, death, fmt.Sprint(victimVariable, "=", victim))
				if f, ok := errors.AsType[*launch.Failure](err); !ok || f.Rank != victim {
					t.Fatalf("%v\n%s", err, out)
				}
				times := map[string][]int64{}
				for line := range strings.Lines(out) {
					var rank int
					var what string
					var at int64
					if _, err := fmt.Sscanf(line, "[%d] %s %d", &rank, &what, &at); err != nil {
						t.Fatalf("unexpected output:\n%s", out)
					}
					times[what] = append(times[what], at)
				}
				if len(times["killed"]) != 1 || len(times["failed"]) != size-1 {
					t.Fatalf("not every PE failed:\n%s", out)
				}
				delay := time.Duration(slices.Max(times["failed"]) - times["killed"][0])
				if t.Logf("the last PE failed after %v", delay); delay > 2*time.Second {
					t.Fail()
				}
			})
		}
	}
}

// A rank's connections end before its process does, which a wrapper draws out here.
func TestLauncherBlamesTheLostRankThoughItExitsLast(t *testing.T) {
	const slowly = `[ $PMI_RANK = 1 ] || exec "$0"; %s; sleep 0.3; exit 42`
	for when, victim := range map[string]string{
		"before Init": `eval "exec $PMI_FD>&-"`,
		"in Init":     `WEFT_MAX_BUFFERED=lots "$0"`,
		"after Init":  `"$0"`,
	} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			out, err := launchJob(t, setting{"tcp", func(t *testing.T, job *launch.Job) {
				over("tcp").arrange(t, job)
				job.Args = []string{rig.NeedTool(t, "bash"), "-c", fmt.Sprintf(slowly, victim), job.Args[0]}
			}}, 4, deserting)
			if f, ok := errors.AsType[*launch.Failure](err); !ok || f.Rank != 1 || f.Status != 42 {
				t.Errorf("%v\n%s", err, out)
			}
		})
	}
}

var deserting = declare("deserting", func(pe *shmem.PE) {
	must(pe.Barrier())
	if pe.Rank() == 1 {
		os.Exit(0)
	}
	must(pe.Barrier())
})

var frozen = declare("frozen", func(pe *shmem.PE) {
	const victim = 1
	pid := []int{os.Getpid()}
	must(shmem.Broadcast(pe.World(), victim, pid))
	must(pe.Barrier())
	if pe.Rank() == victim {
		must(unix.Kill(pid[0], unix.SIGSTOP))
		time.Sleep(time.Hour)
	}
	fails(pe.Barrier(), weft.ErrPeerLost, "lost rank 1:")
	fmt.Println("noticed")
	_ = unix.Kill(pid[0], unix.SIGKILL) // Another PE may have been first.
	os.Exit(0)
})

func TestFrozenPEIsLostAfterThePeerTimeout(t *testing.T) {
	if out, _ := launchJob(t, over("shm"), 3, frozen, "WEFT_PEER_TIMEOUT=2s"); strings.Count(out, "noticed") != 2 {
		t.Fatal(out)
	}
}

// cramped leaves rank 1 too little address space for a large array.
var cramped = declare("cramped", func(pe *shmem.PE) {
	if pe.Rank() == 1 {
		limit := uint64(rig.Measure().Virtual + 1<<30)
		must(unix.Setrlimit(unix.RLIMIT_AS, &unix.Rlimit{Cur: limit, Max: limit}))
	}
	err := errorOf(shmem.Alloc[byte](pe, 2<<30))
	fails(err, nil, "cannot allocate memory")
	if pe.Rank() != 1 {
		fails(err, nil, "failed on rank 1")
	}
	fails(errorOf(shmem.Alloc[byte](pe, math.MaxInt/4)), nil, "Alloc: ")
	transfers(pe)
})

func TestAllocThatFailsOnOnePEFailsOnAll(t *testing.T) {
	for _, s := range settings {
		t.Run(s.name, func(t *testing.T) { inProcesses(t, s, 3, cramped) })
	}
}

// withoutArea leaves rank 0 unable to make shared regions once its connections are up.
var withoutArea = declare("withoutArea", func(pe *shmem.PE) {
	signals(pe)
	if pe.Rank() == 0 {
		must(unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 200 << 10, Max: 200 << 10}))
	}
	collectives(get(pe.World().Split(0, 0)))
})

func TestTeamWithoutRoomForSharedMemoryUsesMessages(t *testing.T) {
	inProcesses(t, over("shm"), 3, withoutArea)
}

// with changes the environment of one rank.
func with(rank int, entry string) setting {
	return setting{entry, func(_ *testing.T, job *launch.Job) {
		job.Prepare = func(r int, cmd *exec.Cmd) {
			if r == rank {
				cmd.Env = append(cmd.Env, entry)
			}
		}
	}}
}

func TestOnePEWithoutSharedMemory(t *testing.T) {
	for _, rank := range []int{0, 2} {
		inProcesses(t, with(rank, "WEFT_TRANSPORTS=tcp"), 4, everything)
	}
}

func TestInitThatFailsOnOnePEFailsOnAll(t *testing.T) {
	for entry, text := range map[string]string{"WEFT_MAX_BUFFERED=lots": "is not a size", "WEFT_SECRET=another": "authentication"} {
		out, err := launchJob(t, with(2, entry), 4, brief, "WEFT_LOG=error")
		if err == nil || strings.Count(out, text) != 4 || strings.Count(out, "Init: rank 2: ") != 3 {
			t.Errorf("%s: %v\n%s", entry, err, out)
		}
	}
}

// The other tests show that a healthy job prints nothing.
func TestWarningsThatAJobHidesAreLoggedAsInformation(t *testing.T) {
	out, _ := launchJob(t, mixed, 2, deaths[0], victimVariable+"=1", "WEFT_LOG=info")
	for _, text := range []string{`level=INFO msg="peer lost"`, `level=INFO msg="using a slower transport"`} {
		if !strings.Contains(out, text) {
			t.Errorf("want %s in:\n%s", text, out)
		}
	}
	if out, _ := launchJob(t, with(1, "WEFT_SECRET=another"), 2, brief); !strings.Contains(out, `level=WARN msg="handshake failed"`) {
		t.Errorf("no warning of a wrong secret in:\n%s", out)
	}
}

var aborting = declare("aborting", func(pe *shmem.PE) {
	if pe.Rank() == 1 {
		pe.Abort(7)
	}
	time.Sleep(time.Hour)
})

func TestAbortEndsEveryProcess(t *testing.T) {
	out, err := launchJob(t, over("shm"), 3, aborting)
	if f, ok := errors.AsType[*launch.Failure](err); !ok || f.Rank != 1 || f.Status != 7 {
		t.Fatalf("%v\n%s", err, out)
	}
}

var listening = declare("listening", func(*shmem.PE) {
	sockets := string(get(exec.Command("ss", "-Hltnp").Output()))
	found := false
	for line := range strings.Lines(sockets) {
		if strings.Contains(line, fmt.Sprintf("pid=%d,", os.Getpid())) {
			found = true
			assert(strings.HasPrefix(strings.Fields(line)[3], "127.0.0.1:"), "listening on %s", line)
		}
	}
	assert(found, "no listener in\n%s", sockets)
})

func TestJobOnOneHostListensOnLoopbackOnly(t *testing.T) {
	rig.NeedTool(t, "ss")
	inProcesses(t, over("tcp"), 2, listening)
}
