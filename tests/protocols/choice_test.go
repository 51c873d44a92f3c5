package protocols_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A use is an operation that one protocol should carry, once it is preferred.
type use struct {
	protocol, links string
	operation       string
	shape           shape
	outcome         string // of preparing the data, if that is counted
}

var everyUse = []use{
	{"empty", "shm tcp rc", "send", contiguous(0), "no-data"},
	{"short", "shm tcp rc", "send", contiguous(8), "buffered"},
	{"eager-buffered", "shm tcp rc", "send", contiguous(20 * kib), "buffered"},
	{"eager-buffered", "shm tcp rc", "send", strided(8, 24, 2000), "buffered"},
	{"eager-inplace", "tcp", "send", contiguous(20 * kib), "in-place"},
	{"eager-inplace", "tcp", "send", vector(9*kib, 11*kib), "in-place"},
	{"eager-get", "shm rc", "send", contiguous(100 * kib), "in-place"},
	{"eager-get", "shm rc", "send", strided(8, 24, 9000), "fragment"},
	{"rndv-pipeline", "shm rc", "send", contiguous(100 * kib), "buffered"},
	{"rndv-pipeline", "tcp", "send", vector(50*kib, 60*kib), "in-place"},
	{"rndv-pipeline", "tcp", "send", strided(8, 24, 9000), "buffered"},
	{"rndv-get", "shm rc", "send", contiguous(100 * kib), "in-place"},
	{"rndv-split", "shm", "send", contiguous(100 * kib), "in-place"},
	{"rndv-mapped", "shm", "send", contiguous(100 * kib), "in-place"},
	{"mapped", "shm", "put", strided(8, 24, 2000), ""},
	{"mapped", "shm", "get", strided(8, 24, 2000), ""},
	{"put-buffered", "shm tcp rc", "put", contiguous(100 * kib), "buffered"},
	{"put-inplace", "tcp", "put", vector(50*kib, 60*kib), "in-place"},
	{"get-served", "shm tcp rc", "get", contiguous(100 * kib), ""},
	{"process-copy", "shm", "put", vector(50*kib, 60*kib), ""},
	{"process-copy", "shm", "get", contiguous(100 * kib), ""},
	{"rdma-copy", "rc", "put", contiguous(100 * kib), "buffered"},
	{"rdma-copy", "rc", "get", contiguous(100 * kib), "buffered"},
	{"rdma-direct", "rc", "put", contiguous(100 * kib), "in-place"},
	{"rdma-direct", "rc", "get", contiguous(100 * kib), "in-place"},
}

func (u use) String() string { return u.protocol + " " + u.operation + " of " + u.shape.name }

// forEachUse runs f, preferring the protocol, for each use that the transport has.
func forEachUse(t *testing.T, tr transport, f func(*testing.T, use)) {
	for _, u := range everyUse {
		if strings.Contains(u.links, strings.Replace(tr.Link, "mlx5", "rc", 1)) {
			t.Run(u.String(), func(t *testing.T) {
				prefer(t, u.protocol)
				f(t, u)
			})
		}
	}
}

// prepare returns the means to start u at a, and to wait for its effect and check it.
func (u use) prepare(a, b side) (start func() weft.Request, finish func() error) {
	var arena []byte
	if u.protocol == "rndv-mapped" {
		arena = a.Alloc(arenaSize, weft.RemoteRead).Bytes()
	}
	local, size := lay(u.shape, arena), u.shape.size
	if u.operation == "send" {
		dst := lay(contiguous(size), nil)
		return func() weft.Request { return a.E.StartSend(tagData, local.fill(1).buffer) }, func() error {
			_, err := b.W.StartRecv(weft.Match{Tag: tagData, From: b.E}, dst.buffer).Wait(b.Ctx)
			if err == nil {
				dst.check(b.T, size, 1)
			}
			return err
		}
	}
	region := b.Alloc(size, weft.RemoteAll)
	if u.protocol == "process-copy" {
		region = b.Register(region.Bytes(), weft.RemoteAll)
	}
	r := a.Open(region.Key())
	if u.operation == "get" {
		testbed.Fill(region.Bytes(), 1)
		var req weft.Request
		return func() weft.Request { req = r.StartGet(0, local.buffer); return weft.Request{} }, func() error {
			_, err := req.Wait(a.Ctx)
			if err == nil {
				local.check(a.T, size, 1)
			}
			return err
		}
	}
	return func() weft.Request { return r.StartPut(0, local.fill(1).buffer) }, func() error {
		err := a.E.Flush(a.Ctx)
		if err == nil {
			testbed.CheckPattern(b.T, region.Bytes(), 1)
		}
		return err
	}
}

func TestEveryProtocolAndPreparationIsUsed(t *testing.T) {
	for _, protocol := range choose.ProtocolNames() {
		if !slices.ContainsFunc(everyUse, func(u use) bool { return u.protocol == protocol }) {
			t.Errorf("nothing here uses %s", protocol)
		}
	}
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		forEachUse(t, tr, func(t *testing.T, u use) {
			a, b := testbed.Pair(t, tr)
			start, finish := u.prepare(a, b)
			var outcome string
			protocol := counted(a, "protocol_uses", func() {
				outcome = counted(a, "preparations", func() {
					req := start()
					check(t, finish())
					check(t, weft.WaitAll(a.Ctx, req))
				})
			})
			if protocol != u.protocol || outcome != u.outcome {
				t.Errorf("it went by %q, prepared as %q; want %q", protocol, outcome, u.outcome)
			}
			checkIdle(a, b)
		})
	})
}

func TestEagerGetNeedsNoReceive(t *testing.T) {
	prefer(t, "eager-get")
	testbed.ForEach(t, []transport{testbed.Shm, testbed.SimNIC, testbed.RC}, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		for seed, s := range []shape{contiguous(200 * kib), strided(100, 150, 2000)} {
			src := lay(s, nil).fill(seed)
			a.Wait(a.E.StartSend(tagData, src.buffer))
			testbed.Poison(src.memory)
			b.Expect(tagData, s.size, seed)
		}
	})
}

func TestFewLargePiecesAreGatheredAndManySmallOnesPacked(t *testing.T) {
	prefer(t, "")
	testbed.ForEach(t, []transport{testbed.TCP}, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		for _, size := range []int{512 * kib, 2 * mib} {
			for outcome, s := range map[string]shape{"in-place": vector(size/2, size/2), "buffered": strided(16, 20, size/16)} {
				got := counted(a, "preparations", func() { transfer(a, b, lay(s, nil), lay(contiguous(size), nil)) })
				if got != outcome {
					t.Errorf("%s were prepared as %q, want %q", s.name, got, outcome)
				}
			}
		}
	})
}

// checkSendsFollowInfo sends at both ends of each range of the contiguous tables.
func checkSendsFollowInfo(t *testing.T, tr transport) {
	a, b := testbed.Pair(t, tr)
	memory := map[string][]byte{
		"registered": a.Region(testbed.Registered, arenaSize, 0).Bytes(),
		"shared":     a.Region(testbed.Allocated, arenaSize, weft.RemoteRead).Bytes(),
	}
	flags := map[string]weft.Flag{"more": weft.More, "free-soon": weft.FreeSoon, "sync": weft.Sync}
	for _, r := range tables(a, tr) {
		if r.Operation != "send" || r.Layout != "contiguous" {
			continue
		}
		for _, size := range []int64{r.MinSize, r.MaxSize} {
			if size > arenaSize-2*guard || size == 0 && r.Memory != "heap" {
				continue
			}
			src, dst := lay(contiguous(int(size)), memory[r.Memory]), lay(contiguous(int(size)), nil)
			// An eager message goes by rendezvous until the receiver has lent enough.
			var used []string
			for len(used) < 5 && !slices.Contains(used, r.Protocol) {
				used = append(used, counted(a, "protocol_uses", func() { transfer(a, b, src, dst, flags[r.Flags]) }))
				a.Flush()
			}
			if !slices.Contains(used, r.Protocol) {
				t.Errorf("%d bytes went by %q, but Info says %+v", size, used, r)
			}
		}
	}
}

func TestSendsFollowInfo(t *testing.T) {
	prefer(t, "")
	testbed.ForEachTransport(t, checkSendsFollowInfo)
}

func TestUnknownProtocolIsRefused(t *testing.T) {
	prefer(t, "fastest")
	if _, err := weft.NewWorker(weft.Config{}); err == nil || !strings.Contains(err.Error(), "rndv-pipeline") {
		t.Errorf("got %v, want an error that lists the protocols", err)
	}
}

func plainSends(s side, tr transport) (rows []string) {
	for _, r := range tables(s, tr) {
		if r.Operation == "send" && r.Layout == "contiguous" && r.Memory == "heap" && r.Flags == "" {
			rows = append(rows, fmt.Sprint(r.Protocol, " from ", r.MinSize))
		}
	}
	return rows
}

func TestProfileChangesTheChoiceButNotTheShortPath(t *testing.T) {
	prefer(t, "")
	path, profile := filepath.Join(t.TempDir(), "profile.json"), choose.NewProfile()
	profile.Curves = []choose.Curve{{
		Case:  choose.Case{Transport: "tcp", Protocol: "rndv-pipeline", Operation: "send", Local: "heap"},
		Sizes: []int{1, mib}, Nanoseconds: []float64{1, 2},
	}}
	check(t, profile.Save(path))
	t.Setenv(config.EnvProfile, path)
	got := plainSends(testbed.NewSide(t, testbed.TCP.Config()), testbed.TCP)
	if want := []string{"empty from 0", "short from 1", "rndv-pipeline from 4097"}; !slices.Equal(got, want) {
		t.Errorf("the table is %q, want %q", got, want)
	}
	checkSendsFollowInfo(t, testbed.TCP)

	// What was measured without TLS says nothing about a link with it.
	a, b := testbed.Pair(t, testbed.TLS)
	send := func() { transfer(a, b, lay(contiguous(8*kib), nil), lay(contiguous(8*kib), nil)) }
	if used := counted(a, "protocol_uses", send); used != "eager-buffered" {
		t.Errorf("under TLS the message went by %q", used)
	}
}

func TestRefusedProfileWarnsOnceAndLeavesTheBuiltInCosts(t *testing.T) {
	builtIn := plainSends(testbed.NewSide(t, testbed.TCP.Config()), testbed.TCP)
	const curves = `"curves": [{"transport": "tcp", "protocol": "rndv-pipeline", "operation": "send", "local": "heap", "sizes": [1000000], "ns": [1]}]`
	for reason, content := range map[string]string{
		"damaged":     `{"version": 1, ` + curves,
		"newer":       fmt.Sprintf(`{"version": 2, "cpu": %q, %s}`, choose.NewProfile().CPU, curves),
		"another CPU": `{"version": 1, "cpu": "abacus", ` + curves + `}`,
	} {
		path := filepath.Join(t.TempDir(), "profile.json")
		check(t, os.WriteFile(path, []byte(content), 0o600))
		t.Setenv(config.EnvProfile, path)
		var log bytes.Buffer
		cfg := testbed.TCP.Config()
		cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
		for range 2 {
			if got := plainSends(testbed.NewSide(t, cfg), testbed.TCP); !slices.Equal(got, builtIn) {
				t.Errorf("%s: the table is %q, want %q", reason, got, builtIn)
			}
		}
		if strings.Count(log.String(), "level=WARN") != 1 || !strings.Contains(log.String(), reason) {
			t.Errorf("want one warning that says %q, got:\n%s", reason, &log)
		}
	}
}
