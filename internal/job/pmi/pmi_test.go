package pmi

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func job(t *testing.T, size int, abort func(rank, code int)) []*Client {
	server, clients := NewServer(size, abort), make([]*Client, size)
	for rank := range clients {
		c, err := server.Connect(t.Context(), rank)
		must(t, err)
		t.Cleanup(c.Close)
		clients[rank] = c
	}
	return clients
}

func barrier(t *testing.T, clients []*Client) error {
	errs := make([]error, len(clients))
	var all sync.WaitGroup
	for i, c := range clients {
		all.Go(func() { errs[i] = c.Barrier(t.Context()) })
	}
	all.Wait()
	return errors.Join(errs...)
}

func TestValuesOfAnyBytesArriveAfterTheBarrier(t *testing.T) {
	clients := job(t, 3, nil)
	// 384 bytes fill a chunk exactly.
	for _, size := range []int{0, 1, 383, 384, 385, 768, 10_000} {
		value := func(rank int) []byte { return bytes.Repeat([]byte{' ', '\n', '=', 0, 0xff, byte(rank)}, size)[:size] }
		key := func(rank int) string { return fmt.Sprint("k", size, "-", rank) }
		for rank, c := range clients {
			must(t, c.Put(t.Context(), key(rank), value(rank)))
		}
		_, err := clients[0].Get(t.Context(), 0, key(0))
		wantError(t, err, "no such key")
		must(t, barrier(t, clients))
		for rank := range clients {
			if got, err := clients[1].Get(t.Context(), 0, key(rank)); err != nil || !bytes.Equal(got, value(rank)) {
				t.Errorf("%d bytes from rank %d: got %d, %v", size, rank, len(got), err)
			}
		}
	}
}

// MPICH names its shared memory after the store, so two jobs of one name would mix their messages.
func TestEachJobsStoreHasItsOwnName(t *testing.T) {
	one, other := job(t, 2, nil), job(t, 1, nil)
	if one[0].name != one[1].name || one[0].name == other[0].name {
		t.Errorf("one job's ranks are told %s and %s, and another's %s", one[0].name, one[1].name, other[0].name)
	}
}

func TestKeysThatLaunchersWouldLoseAreRefused(t *testing.T) {
	c := job(t, 1, nil)[0]
	for _, key := range []string{"", "a b", "a=b", "a\nb", "é", strings.Repeat("k", 58)} {
		wantError(t, c.Put(t.Context(), key, nil), "unusable key")
		_, err := c.Get(t.Context(), 0, key)
		wantError(t, err, "unusable key")
	}
	must(t, c.Put(t.Context(), strings.Repeat("k", 57), nil))
}

func TestBarrierFailsOnceARankHasLeft(t *testing.T) {
	clients := job(t, 3, nil)
	time.AfterFunc(10*time.Millisecond, clients[2].Close)
	wantError(t, barrier(t, clients[:2]), "rank 2 has left")
	wantError(t, clients[0].Barrier(t.Context()), "rank 2 has left")
	must(t, clients[0].Finalize(t.Context()))
}

func TestContextEndsABarrier(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := job(t, 2, nil)[0].Barrier(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
}

func TestAbortReachesTheLauncher(t *testing.T) {
	var got [2]int
	job(t, 2, func(rank, code int) { got = [2]int{rank, code} })[1].Abort(7)
	if got != [2]int{1, 7} {
		t.Fatalf("got rank and code %v", got)
	}
}

// script answers each request with the next line of replies, and then hangs up.
func script(ctx context.Context, replies string) (*Client, error) {
	ours, theirs := net.Pipe()
	go func() {
		defer ours.Close()
		requests := bufio.NewScanner(ours)
		for reply := range strings.Lines(replies) {
			if !requests.Scan() {
				return
			}
			if _, err := io.WriteString(ours, reply); err != nil {
				return
			}
		}
		if strings.HasSuffix(replies, "\n") {
			requests.Scan()
		}
	}()
	return NewClient(ctx, theirs, 0, 1)
}

// Hydra leaves rc out of some replies, and Slurm puts it first.
const (
	hydraGreeting = `cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0
cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024
cmd=my_kvsname kvsname=kvs_1_0
`
	slurmGreeting = `cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1
cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024
cmd=my_kvsname rc=0 kvsname=1.0
`
)

func TestRepliesOfOtherLaunchers(t *testing.T) {
	for _, c := range []struct{ replies, want, problem string }{
		{hydraGreeting + "cmd=get_result rc=0 msg=success value=aGk.\n", "hi", ""},
		{slurmGreeting + "cmd=get_result rc=0 value=aG-\ncmd=get_result rc=0 value=k.\n", "hi", ""},
		{hydraGreeting + "cmd=get_result rc=-1 msg=key_k_not_found value=unknown\n", "", "key k not found"},
		{slurmGreeting + "cmd=get_result rc=1\n", "", "code 1"},
		{hydraGreeting + "cmd=get_result rc=0 value=aGk\n", "", "damaged"},
		{hydraGreeting + "cmd=barrier_out\n", "", `replied "barrier_out"`},
		{hydraGreeting + "cmd=get_res", "", "unexpected EOF"},
		{hydraGreeting + strings.Repeat("x", maxLine) + "\n", "", "line longer"},
		{hydraGreeting, "", "hung up"},
		{strings.Replace(hydraGreeting, "1024", "4", 1), "", "unusable value limit"},
		{strings.Replace(hydraGreeting, "kvs_1_0", "", 1), "", "unusable name"},
	} {
		var got []byte
		client, err := script(t.Context(), c.replies)
		if err == nil {
			got, err = client.Get(t.Context(), 0, "k")
			client.Close()
		}
		if c.problem != "" {
			wantError(t, err, c.problem)
		} else if err != nil || string(got) != c.want {
			t.Errorf("got %q, %v; want %q", got, err, c.want)
		}
	}
}

func TestJoinReadsTheEnvironment(t *testing.T) {
	for settings, want := range map[string]string{
		"":                                   "no launcher",
		"SLURM_PROCID=0 SLURM_NTASKS=1":      "no launcher",
		"SLURM_NTASKS=4":                     "no launcher", // a shell in an allocation
		"OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0": "no launcher",

		"SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=1": "no launcher",

		"SLURM_PROCID=0 SLURM_NTASKS=4": "no launcher", // a batch script

		"SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=4": "srun --mpi=pmi2",
		"OMPI_COMM_WORLD_SIZE=4 PMIX_RANK=1":    "Open MPI's mpirun",
		"PMIX_RANK=1":                           "weft/shmem/pmix",
		"PMI_PORT=localhost:1":                  "-pmi-port",
		"PMI_SIZE=2 PMI_RANK=0":                 "no PMI_FD",
		"PMI_FD=900 PMI_SIZE=x":                 "PMI_SIZE",
		"PMI_FD=900 PMI_SIZE=2 PMI_RANK=2":      "PMI_RANK",
		"PMI_FD=-1 PMI_SIZE=2 PMI_RANK=1":       "PMI_FD",
		"PMI_FD=900000 PMI_SIZE=2 PMI_RANK=1":   "not the launcher's socket",

		// torchrun closes the socket of the launcher that started it.
		"PMI_FD=900000 PMI_SIZE=2 PMI_RANK=1 RANK=3 WORLD_SIZE=4 MASTER_ADDR=127.0.0.1":                          "WEFT_SECRET",
		"PMI_FD=900000 PMI_SIZE=2 PMI_RANK=1 RANK=0 WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 TORCHELASTIC_RUN_ID=none": "no launcher",

		"RANK=0 WORLD_SIZE='01' MASTER_ADDR=127.0.0.1":           "no launcher",
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=::1 WEFT_MASTER_PORT=0": `WEFT_MASTER_PORT="0"`,

		"RANK=0 WORLD_SIZE=1 MASTER_ADDR=127.0.0.1": "no launcher",
		"WORLD_SIZE=2":                                          "no launcher",
		"RANK=1 WORLD_SIZE=2":                                   "without both RANK and MASTER_ADDR",
		"WORLD_SIZE=2 MASTER_ADDR=127.0.0.1":                    "without both RANK and MASTER_ADDR",
		"RANK=1 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1":             "WEFT_SECRET",
		"RANK=2 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1":             `RANK="2"`,
		"RANK=0 WORLD_SIZE=two MASTER_ADDR=127.0.0.1":           `WORLD_SIZE="two"`,
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1:80":          "MASTER_PORT",
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=::1 MASTER_PORT=70000": `MASTER_PORT="70000"`,
	} {
		t.Run(settings, func(t *testing.T) {
			for name := range strings.FieldsSeq("PMI_FD PMI_SIZE PMI_RANK PMI_PORT PMIX_RANK OMPI_COMM_WORLD_SIZE SLURM_PROCID SLURM_NTASKS SLURM_STEP_NUM_TASKS RANK WORLD_SIZE MASTER_ADDR MASTER_PORT WEFT_MASTER_PORT TORCHELASTIC_RUN_ID WEFT_SECRET WEFT_SECRET_FILE") {
				t.Setenv(name, "")
			}
			for setting := range strings.FieldsSeq(settings) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, value)
			}
			_, err := Join(t.Context(), weft.Config{})
			wantError(t, err, want)
		})
	}
}

// FuzzServer checks that whatever a rank sends gets one well-formed reply a line, at most.
func FuzzServer(f *testing.F) {
	f.Add("cmd=init pmi_version=1\ncmd=get_maxes\ncmd=get_my_kvsname\ncmd=finalize\n")
	f.Add("cmd=put key=a value=b=c\ncmd=barrier_in\ncmd=get key=a\ncmd=get key=b\ncmd=abort exitcode=x\n")
	f.Add("cmd=init pmi_version=2\ncmd=put key= value=\ncmd=spawn\n")
	f.Add("\n=\ncmd")
	f.Fuzz(func(t *testing.T, requests string) {
		var out bytes.Buffer
		_ = NewServer(1, func(int, int) {}).Serve(0, struct {
			io.Reader
			io.Writer
		}{strings.NewReader(requests), &out})
		replies := newLineReader(&out)
		for n := 1; ; n++ {
			_, err := readLine(replies)
			if errors.Is(err, io.EOF) {
				return
			}
			if err != nil || n > strings.Count(requests, "\n") {
				t.Fatalf("reply %d: %v", n, err)
			}
		}
	})
}

// FuzzClient checks that no reply makes a client panic or hang.
func FuzzClient(f *testing.F) {
	f.Add(hydraGreeting + "cmd=put_result rc=0\ncmd=barrier_out\ncmd=get_result value=aG-\ncmd=get_result value=k.\ncmd=finalize_ack\n")
	f.Add(slurmGreeting + "cmd=put_result rc=1\ncmd=barrier_out rc=0\ncmd=get_result rc=0 value=!.\n")
	f.Add(strings.Replace(slurmGreeting, "1024", "16", 1))
	f.Fuzz(func(t *testing.T, replies string) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if c, err := script(ctx, replies); err == nil {
			_ = c.Put(ctx, "k", []byte(replies))
			_ = c.Barrier(ctx)
			_, _ = c.Get(ctx, 0, "k")
			_ = c.Finalize(ctx)
		}
		must(t, ctx.Err())
	})
}
