//go:build rdma && linux && cgo

package dv

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unsafe" // handles

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport/rc"
)

// A block is what a handle of testdata/standin.c points to.
type block struct {
	record, register [512]byte
	ring             [2048]byte
}

type fakeVerbs struct {
	rc.Device
	context, cq, srq, qp *block
	open                 int // the device and its queue pairs
}

func newFakeVerbs() *fakeVerbs {
	v := &fakeVerbs{context: new(block), cq: new(block), srq: new(block), qp: new(block), open: 1}
	v.context.record[0] = 1 // its device is not null
	return v
}

func (v *fakeVerbs) Name() string      { return "fake0" }
func (v *fakeVerbs) Notices() int      { return 0 }
func (v *fakeVerbs) Close()            { v.open-- }
func (v *fakeVerbs) Limits() rc.Limits { return rc.Limits{Completions: 8, Receives: 8, Inline: 128} }

func (v *fakeVerbs) Handles() (context, cq, srq unsafe.Pointer) {
	return unsafe.Pointer(v.context), unsafe.Pointer(v.cq), unsafe.Pointer(v.srq)
}

func (v *fakeVerbs) NewQueuePair() (rc.QueuePair, error) {
	v.open++
	return fakeQueuePair{v: v}, nil
}

type fakeQueuePair struct {
	rc.QueuePair
	v *fakeVerbs
}

func (q fakeQueuePair) Number() uint32         { return 0x42 }
func (q fakeQueuePair) Handle() unsafe.Pointer { return unsafe.Pointer(q.v.qp) }
func (q fakeQueuePair) Close()                 { q.v.open-- }

func standIn(t *testing.T) func() (*library, error) {
	file := filepath.Join(t.TempDir(), "standin.so")
	cc := exec.Command(rig.NeedTool(t, cmp.Or(os.Getenv("CC"), "cc")), "-shared", "-fPIC", "-o", file,
		"-Wl,--version-script=testdata/standin.map", "testdata/standin.c")
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return func() (*library, error) { return load(file) }
}

func TestInstalledLibraryHasBothVersions(t *testing.T) {
	if _, err := installed(); err != nil {
		rig.Unavailable(t, "needs libmlx5: %v", err)
	}
}

func TestRingsAreWhereTheLibrarySays(t *testing.T) {
	v := newFakeVerbs()
	d, err := open(v, standIn(t))
	if err != nil {
		t.Fatal(err)
	}
	if l := d.Limits(); l.Name != "mlx5" || l.SendSlots != 32 || l.Receives != 7 {
		t.Errorf("limits %+v", l)
	}
	q, err := d.NewQueuePair()
	if err != nil {
		t.Fatal(err)
	}
	cgoCalls := runtime.NumCgoCall()
	for seq := range uint16(2) {
		q.Post(&rc.Request{Op: rc.Send, Flags: rc.Inline, Seq: seq, Local: []byte("hello")})
		err = errors.Join(err, q.Ring())
	}
	err = errors.Join(err, d.PostReceives([]rc.Receive{{Buf: make([]byte, 9), Key: 3}}))
	v.cq.ring[63] = 0 // a request has completed
	n, pollErr := d.Poll(make([]rc.Completion, 2))
	d.Arm()
	if n != 1 || errors.Join(err, pollErr) != nil || runtime.NumCgoCall() != cgoCalls {
		t.Errorf("%d completions, %d calls into C, errors %v, %v", n, runtime.NumCgoCall()-cgoCalls, err, pollErr)
	}
	for what, c := range map[string][2][]byte{
		"send record":       {v.qp.record[:], {0, 0, 0, 0, 0, 0, 0, 2}},
		"send ring":         {v.qp.ring[64+20:], []byte("hello")},
		"second half":       {v.qp.register[256:], v.qp.ring[64:128]},
		"receive record":    {v.srq.record[:], {0, 0, 0, 1}},
		"receive ring":      {v.srq.ring[16:], {0, 0, 0, 9, 0, 0, 0, 3}},
		"completion record": {v.cq.record[:], {0, 0, 0, 1, 0, 0, 0, 1}},
		"arming doorbell":   {v.cq.register[0x20:], {0, 0, 0, 1, 0, 0, 0, 0x77}},
	} {
		if got, want := c[0][:len(c[1])], c[1]; !bytes.Equal(got, want) {
			t.Errorf("%s: got %x, want %x", what, got, want)
		}
	}
	q.Close()
	if d.Close(); v.open != 0 {
		t.Errorf("%d objects are still open", v.open)
	}
}

func TestRefusals(t *testing.T) {
	standIn := standIn(t)
	for _, c := range []struct {
		reason string
		load   func() (*library, error)
		spoil  func(*fakeVerbs)
	}{
		{"absent.so", func() (*library, error) { return load("/absent.so") }, func(*fakeVerbs) {}},
		{"mlx5dv_init_obj, version MLX5_1.2", func() (*library, error) { return load("libc.so.6") }, func(*fakeVerbs) {}},
		{"fake0 is not an mlx5", standIn, func(v *fakeVerbs) { v.context = new(block) }},
		{"mlx5dv_init_obj: invalid argument", standIn, func(v *fakeVerbs) { v.qp = nil }},
	} {
		v := newFakeVerbs()
		c.spoil(v)
		_, err := open(v, c.load)
		var unusable *rc.Unusable
		if !errors.As(err, &unusable) || !strings.Contains(unusable.Reason, c.reason) || v.open != 0 {
			t.Errorf("want %q and nothing open; got %v and %d objects", c.reason, err, v.open)
		}
	}
}
