//go:build unix

package launch

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// shell runs a script in bash, since a plain sh cannot name a descriptor above 9.
func shell(size int, script string) Job { return Job{Size: size, Args: []string{"bash", "-c", script}} }

// finish runs a job, and returns the sorted lines of its standard output.
func finish(t *testing.T, job Job) ([]string, error) {
	var out bytes.Buffer
	job.Stdout = &out
	err := Run(patient(t), job)
	lines := strings.FieldsFunc(out.String(), func(r rune) bool { return r == '\n' })
	slices.Sort(lines)
	return lines, err
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func wantLines(t *testing.T, job Job, want ...string) {
	t.Helper()
	if got, err := finish(t, job); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %.200q, %v; want %.200q", got, err, want)
	}
}

func wantFailure(t *testing.T, err error, rank, status int) {
	t.Helper()
	if f, ok := errors.AsType[*Failure](err); !ok || f.Rank != rank || f.Status != status {
		t.Errorf("got %#v, want the failure of rank %d with status %d", err, rank, status)
	}
}

// start runs a job until each rank has printed a line, and returns those and the job's end.
func start(ctx context.Context, job Job) (first []string, end func() (rest string, err error)) {
	r, w := io.Pipe()
	job.Stdout = w
	done := make(chan error, 1)
	go func() {
		done <- Run(ctx, job)
		w.Close()
	}()
	lines := bufio.NewReader(r)
	for range job.Size {
		line, _ := lines.ReadString('\n')
		first = append(first, line)
	}
	return first, func() (string, error) {
		rest, _ := io.ReadAll(lines)
		return string(rest), <-done
	}
}

// wantGone takes lines of process IDs. An orphan that nobody reaps counts as gone.
func wantGone(t *testing.T, lines []string) {
	t.Helper()
	for word := range strings.FieldsSeq(strings.Join(lines, " ")) {
		pid, err := strconv.Atoi(word)
		if err != nil {
			t.Fatal(err)
		}
		if !rig.Eventually(10*time.Second, func() bool {
			stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
			return syscall.Kill(pid, 0) != nil || bytes.Contains(stat, []byte(") Z "))
		}) {
			t.Errorf("process %d is still there", pid)
		}
	}
}

// family prints its own process ID and that of a child, and waits.
const family = `sleep 60 & echo $$ $!; wait`

func TestRanksLearnTheirPlaceAndCanSpeakPMI(t *testing.T) {
	rig.CheckLeaks(t)
	job := shell(2, `echo cmd=barrier_in >&$PMI_FD; read reply <&$PMI_FD; echo $PMI_RANK $PMI_SIZE $EXTRA $reply`)
	job.Env = []string{"EXTRA=x"}
	wantLines(t, job, "0 2 x cmd=barrier_out rc=0", "1 2 x cmd=barrier_out rc=0")
}

func TestLinesStayWhole(t *testing.T) {
	job := shell(3, `for i in 1 2 3; do printf $PMI_RANK; sleep 0.07; done; echo; printf %0100000d 0; echo; printf end`)
	job.Label = true
	var want []string
	for rank := range job.Size {
		for _, text := range []string{strings.Repeat(strconv.Itoa(rank), 3), strings.Repeat("0", 100_000), "end"} {
			want = append(want, fmt.Sprintf("[%d] %s", rank, text))
		}
	}
	slices.Sort(want)
	wantLines(t, job, want...)
}

func TestStandardErrorStaysApart(t *testing.T) {
	var stderr bytes.Buffer
	job := shell(1, `echo out; echo err >&2`)
	job.Stderr = &stderr
	wantLines(t, job, "out")
	if stderr.String() != "err\n" {
		t.Errorf("standard error is %q", &stderr)
	}
}

func TestOnlyRankZeroReadsInput(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	fmt.Fprintln(w, "words")
	w.Close()
	job := shell(3, `[ $PMI_RANK = 0 ] && sleep 0.1; echo $PMI_RANK:$(cat)`)
	job.Stdin = r
	wantLines(t, job, "0:words", "1:", "2:")
}

func TestFirstFailureIsReportedAndTheRestAreEnded(t *testing.T) {
	for script, status := range map[string]int{"exit 5": 5, "kill -KILL $$": 137} {
		// Rank 0 would end with another status, and rank 2 only when it is killed.
		job := shell(3, `case $PMI_RANK in 0) trap 'exit 9' TERM;; 2) trap '' TERM;; esac
			echo cmd=barrier_in >&$PMI_FD; read reply <&$PMI_FD
			[ $PMI_RANK = 1 ] && `+script+"\n"+family)
		job.Grace = 100 * time.Millisecond
		pids, err := finish(t, job)
		wantFailure(t, err, 1, status)
		wantGone(t, pids)
	}
}

func TestBlameLeadsOnlyToARankThatFailedByItself(t *testing.T) {
	const blame = `blame() { echo cmd=blame rank=$1 >&$PMI_FD; }
		[ $PMI_RANK = 0 ] && { blame 1; exit 5; }; `
	for _, c := range []struct {
		rest         string
		grace        time.Duration
		rank, status int
	}{
		{`sleep 0.1; kill -KILL $$`, time.Minute, 1, 137},
		{`exit 0`, time.Minute, 0, 5},
		{`trap 'exit 9' TERM; ` + family, 50 * time.Millisecond, 0, 5},
	} {
		job := shell(2, blame+c.rest)
		job.Grace = c.grace
		_, err := finish(t, job)
		wantFailure(t, err, c.rank, c.status)
	}
	if _, err := finish(t, shell(2, blame+`blame 0; exit 5`)); err == nil {
		t.Error("ranks that blame each other ended the job without an error")
	}
}

func TestFailureIsReportedThoughAChildHoldsTheSocket(t *testing.T) {
	job := shell(2, `[ $PMI_RANK = 0 ] && exec sleep 600; echo cmd=barrier_in >&$PMI_FD; sleep 600 & exit 5`)
	job.Grace = 50 * time.Millisecond
	_, err := finish(t, job)
	wantFailure(t, err, 1, 5)
}

func TestRankThatExitsFailsTheOthersBarrier(t *testing.T) {
	wantLines(t, shell(2, `[ $PMI_RANK = 1 ] && exit; echo cmd=barrier_in >&$PMI_FD; read reply <&$PMI_FD; echo $reply`),
		"cmd=barrier_out rc=-1 msg=rank_1_has_left_the_job")
}

func TestAbortEndsTheJob(t *testing.T) {
	abort := func(code string) error {
		_, err := finish(t, shell(3, `[ $PMI_RANK = 2 ] && echo cmd=abort exitcode=`+code+` >&$PMI_FD; sleep 600`))
		return err
	}
	wantFailure(t, abort("7"), 2, 7)
	wantFailure(t, abort("256"), 2, 255)
	if err := abort("0"); err != nil {
		t.Error(err)
	}
}

func TestSignalsArePassedOn(t *testing.T) {
	signals := make(chan os.Signal, 2)
	job := shell(2, `trap 'echo caught; exit' USR1; echo ready; while :; do sleep 0.05; done`)
	job.Signals = signals
	_, end := start(patient(t), job)
	signals <- syscall.SIGUSR1
	if rest, _ := end(); rest != "caught\ncaught\n" {
		t.Errorf("after SIGUSR1 the job printed %q", rest)
	}

	job.Size, job.Args[2] = 1, `trap '' TERM; `+family
	pids, end := start(patient(t), job)
	signals <- syscall.SIGTERM
	signals <- syscall.SIGINT
	_, err := end()
	wantFailure(t, err, 0, 137)
	wantGone(t, pids)
}

func TestContextKillsTheJob(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	pids, end := start(ctx, shell(2, family))
	cancel()
	if _, err := end(); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	wantGone(t, pids)
}

func TestWhatARankLeavesBehindIsKilled(t *testing.T) {
	job := shell(2, `[ $PMI_RANK = 1 ] && trap '' TERM; sleep 60 & echo $!`)
	job.Grace = 50 * time.Millisecond
	pids, err := finish(t, job)
	if err != nil || len(pids) != 2 {
		t.Fatal(pids, err)
	}
	wantGone(t, pids)
}

func TestWhatARankStartedMayFinish(t *testing.T) {
	dir := t.TempDir()
	job := shell(2, `(exec <&- >&- 2>&- 3>&- 4>&-; sleep 0.2; echo done >"$DIR/$PMI_RANK") &`)
	job.Env, job.Grace = []string{"DIR=" + dir}, time.Minute
	wantLines(t, job)
	for _, rank := range []string{"0", "1"} {
		if got, err := os.ReadFile(dir + "/" + rank); string(got) != "done\n" {
			t.Errorf("rank %s left %q, %v", rank, got, err)
		}
	}
}

func TestPromptIsShownAndKeepsNobodyWaitingForLong(t *testing.T) {
	input, keys, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer input.Close()
	defer keys.Close()
	var out rig.Log
	job := shell(2, `if [ $PMI_RANK = 0 ]; then printf 'How many? '; read n; echo got $n
		else until [ -e "$GO" ]; do sleep 0.01; done; echo other; fi`)
	shown := t.TempDir() + "/shown"
	job.Stdin, job.Stdout, job.Env = input, &out, []string{"GO=" + shown}
	done := make(chan error)
	go func() { done <- Run(patient(t), job) }()
	await := func(want string) {
		if !rig.Eventually(20*time.Second, func() bool { return out.String() == want }) {
			t.Errorf("the output is %q, want %q", out.String(), want)
		}
	}
	await("How many?")
	if err := os.WriteFile(shown, nil, 0o600); err != nil {
		t.Error(err)
	}
	await("How many? \nother")
	fmt.Fprintln(keys, 3)
	await("How many? \nother\ngot 3")
	if err := <-done; err != nil {
		t.Error(err)
	}
}

func TestOutputAndErrorIntoOneFileKeepTheirOrder(t *testing.T) {
	f, err := os.Create(t.TempDir() + "/log")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	job := shell(1, `for i in $(seq 100); do echo a; echo b >&2; done`)
	job.Stdout, job.Stderr, job.Label = f, f, true
	err = Run(patient(t), job)
	if got, _ := os.ReadFile(f.Name()); err != nil || string(got) != strings.Repeat("[0] a\n[0] b\n", 100) {
		t.Errorf("got %q, %v", got, err)
	}
}

var launcher = rig.NewRole("launcher", func(p *rig.Parent) error {
	// The barrier shows that the launcher has finished starting every rank.
	pids, end := start(context.Background(), shell(3, `echo cmd=barrier_in >&$PMI_FD; read reply <&$PMI_FD; `+family))
	p.Say(strings.Join(strings.Fields(strings.Join(pids, " ")), " "))
	_, err := end()
	return err
})

func TestJobDiesWithItsLauncher(t *testing.T) {
	c := launcher.Start(t, rig.Options{})
	pids := strings.Fields(c.Hear())
	if len(pids) != 6 {
		t.Fatalf("the job has the processes %q", pids)
	}
	c.Kill()
	wantGone(t, pids)
}

func TestJobsThatCannotStart(t *testing.T) {
	rig.CheckLeaks(t)
	late := shell(3, family)
	late.Prepare = func(rank int, cmd *exec.Cmd) {
		if rank == 2 {
			cmd.Dir = "/no/such/folder"
		}
	}
	for want, job := range map[string]Job{
		"not 0":           shell(0, ""),
		"no program":      {Size: 1},
		"not found":       {Size: 2, Args: []string{"no-such-program"}},
		"starting rank 2": late,
	} {
		pids, err := finish(t, job)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
		wantGone(t, pids)
	}
}

func TestOutputThatCannotBeWrittenIsAnError(t *testing.T) {
	r, w := io.Pipe()
	r.Close()
	job := shell(2, `echo lost`)
	job.Stdout = w
	if err := Run(patient(t), job); !errors.Is(err, io.ErrClosedPipe) {
		t.Error(err)
	}
}
