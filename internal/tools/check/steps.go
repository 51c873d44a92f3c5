package check

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/weft-hpc/weft"
)

// A step returns what it did, for the report.
type step struct {
	name string
	run  func(*client, context.Context) (string, error)
}

var steps = []step{
	{"connection", (*client).connect},
	{"messages", (*client).messages},
	{"active messages", (*client).activeMessages},
	{"calls", (*client).calls},
	{"byte stream", (*client).stream},
	{"puts", (*client).puts},
	{"gets", (*client).gets},
	{"scattered buffers", (*client).scattered},
	{"atomics", (*client).atomics},
	{"device atomics", (*client).deviceAtomics},
	{"fence order", (*client).fenceOrder},
	{"cancellation", (*client).cancellation},
	{"latency", (*client).latency},
	{"rate", (*client).rate},
	{"closing", (*client).closing},
}

// sizes reach every protocol, and both sides of a packet's and of a frame's size.
var sizes = []int{1, 8, 100, 1000, 4095, 4097, 8191, 8193, 33_000, 300_001, dataSize}

const eachSize = "11 sizes from 1 B to 1 MiB"

// fresh returns bytes that no earlier step has used.
func (c *client) fresh(size int) []byte {
	c.seed++
	return pattern(c.seed, size)
}

// ask has the server do r, and does this side's part meanwhile.
func (c *client) ask(ctx context.Context, r request, meanwhile func() error) error {
	if err := send(ctx, c.e, tagRequest, r); err != nil {
		return err
	}
	if meanwhile != nil {
		if err := meanwhile(); err != nil {
			return err
		}
	}
	var verdict wrong
	if err := receive(ctx, c.e, tagVerdict, &verdict); err != nil || verdict == "" {
		return err
	}
	return verdict
}

func forEachSize(f func(size int) error) (string, error) {
	for _, size := range sizes {
		if err := f(size); err != nil {
			return "", err
		}
	}
	return eachSize, nil
}

// repeat calls f from least to most times, and stops early after repeatFor.
func repeat(least, most int, f func() error) (n int, err error) {
	for start := time.Now(); err == nil && n < most && (n < least || time.Since(start) < repeatFor); n++ {
		err = f()
	}
	return n, err
}

// echo sends from one buffer, and receives the answer in the other.
func (c *client) echo(ctx context.Context, size int, out, in weft.Buffer) error {
	return c.ask(ctx, request{Do: echo, Size: size}, func() error {
		return weft.WaitAll(ctx, c.e.StartSend(tagData, out), c.w.StartRecv(weft.Match{Tag: tagData, From: c.e}, in))
	})
}

func (c *client) message(ctx context.Context, size int) error {
	want, got := c.fresh(size), make([]byte, size)
	if err := c.echo(ctx, size, weft.Bytes(want), weft.Bytes(got)); err != nil {
		return err
	}
	return compare("there and back, a message", got, want)
}

func (c *client) messages(ctx context.Context) (string, error) {
	return forEachSize(func(size int) error { return c.message(ctx, size) })
}

func (c *client) activeMessages(ctx context.Context) (string, error) {
	answers := make(chan []byte, len(sizes))
	c.w.Handle(echoID, func(m *weft.Message) {
		all := append(slices.Clone(m.Header), make([]byte, min(m.Len, dataSize))...)
		if _, err := m.Recv(ctx, all[len(m.Header):]); err == nil {
			select {
			case answers <- all:
			case <-ctx.Done():
			}
		}
	})
	return forEachSize(func(size int) error {
		const header = 24
		want := c.fresh(header + size)
		if err := c.e.SendActive(ctx, echoID, want[:header], want[header:]); err != nil {
			return err
		}
		select {
		case got := <-answers:
			return compare("there and back, an active message", got, want)
		case <-ctx.Done():
			return fmt.Errorf("no answer to an active message of %d bytes: %w", size, ctx.Err())
		}
	})
}

func (c *client) calls(ctx context.Context) (string, error) {
	return forEachSize(func(size int) error {
		const header = 24
		want := c.fresh(header + size)
		got, err := c.e.Call(ctx, callID, want[:header], want[header:], make([]byte, len(want)))
		if err != nil {
			return err
		}
		return compare("the answer to a call", got, want)
	})
}

func (c *client) stream(ctx context.Context) (string, error) {
	conn, want, got := c.e.Conn(), c.fresh(dataSize), make([]byte, dataSize)
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	written := make(chan error)
	go func() {
		_, err := conn.Write(want)
		written <- err
	}()
	_, err := io.ReadFull(conn, got)
	if err = errors.Join(err, <-written); err != nil {
		return "", err
	}
	return "1 MiB", compare("there and back, a stream", got, want)
}

// put has the peer's processor look at what src, which holds the last pattern, has left.
func (c *client) put(ctx context.Context, size int, src weft.Buffer) error {
	if _, err := c.remote.StartPut(0, src).Wait(ctx); err != nil {
		return err
	}
	if err := c.e.Flush(ctx); err != nil {
		return err
	}
	return c.ask(ctx, request{Do: inspect, Size: size, Seed: c.seed}, nil)
}

func (c *client) puts(ctx context.Context) (string, error) {
	return forEachSize(func(size int) error { return c.put(ctx, size, weft.Bytes(c.fresh(size))) })
}

// get reads a new pattern into dst, which describes got.
func (c *client) get(ctx context.Context, got []byte, dst weft.Buffer) error {
	want := c.fresh(len(got))
	if err := c.ask(ctx, request{Do: fill, Size: len(got), Seed: c.seed}, nil); err != nil {
		return err
	}
	if _, err := c.remote.StartGet(0, dst).Wait(ctx); err != nil {
		return err
	}
	return compare("a get", got, want)
}

func (c *client) gets(ctx context.Context) (string, error) {
	return forEachSize(func(size int) error {
		got := make([]byte, size)
		return c.get(ctx, got, weft.Bytes(got))
	})
}

func (c *client) scattered(ctx context.Context) (string, error) {
	const size = 200_000
	// Each part has an allocation of its own, so that none can be merged with the next.
	apart := func(b []byte) (parts [][]byte) {
		for part := range slices.Chunk(b, 5000) {
			parts = append(parts, slices.Clone(part))
		}
		return parts
	}
	want, got := c.fresh(size), apart(make([]byte, size))
	if err := c.put(ctx, size, weft.Vector(apart(want)...)); err != nil {
		return "", err
	}
	if _, err := c.remote.StartGet(0, weft.Vector(got...)).Wait(ctx); err != nil {
		return "", err
	}
	if err := compare("a get in parts", slices.Concat(got...), want); err != nil {
		return "", err
	}
	const block, count = 2000, size / 2000 / 2
	back, even := make([]byte, block*count), make([]byte, 0, block*count)
	for i := range count {
		even = append(even, want[2*i*block:][:block]...)
	}
	if err := c.echo(ctx, len(back), weft.Strided(want, block, 2*block, count), weft.Bytes(back)); err != nil {
		return "", err
	}
	return "vector put and get, strided message", compare("there and back, a strided message", back, even)
}

func (c *client) atomics(ctx context.Context) (string, error) {
	return checkWord(ctx, c.remote, wordAt)
}

func (c *client) deviceAtomics(ctx context.Context) (string, error) {
	switch t := c.e.Transport(); {
	case t != "rc" && t != "mlx5":
		return "", skip("the connection is not over RDMA")
	case c.hello.DeviceKey == nil:
		return "", skip("at the peer: " + c.hello.NoDevice)
	}
	r, err := c.e.Open(ctx, c.hello.DeviceKey)
	if err != nil {
		return "", err
	}
	defer r.Close()
	if _, err := weft.Load[uint64](ctx, r, 0); errors.Is(err, weft.ErrAccess) {
		return "", skip(err.Error()) // this side's device has none
	}
	return checkWord(ctx, r, 0)
}

// checkWord applies each atomic to a word that is zero. The operand reads
// differently in the two byte orders, and carries from byte to byte.
func checkWord(ctx context.Context, r *weft.Remote, off int) (string, error) {
	const v = 0x01020304050607f9
	var want uint64
	for _, a := range []struct {
		name string
		op   weft.Op
		next func() uint64
	}{
		{"swap", weft.Swap, func() uint64 { return v }}, {"add", weft.Add, func() uint64 { return want + v }},
		{"or", weft.Or, func() uint64 { return want | v }}, {"xor", weft.Xor, func() uint64 { return want ^ v }},
		{"add", weft.Add, func() uint64 { return want + v }}, {"and", weft.And, func() uint64 { return want & v }},
	} {
		old, err := weft.Fetch(ctx, r, off, a.op, uint64(v))
		if err != nil {
			return "", err
		}
		if old != want {
			return "", wrong(fmt.Sprintf("%s found %#x instead of %#x", a.name, old, want))
		}
		want = a.next()
	}
	// The first swap must fail, the second succeed, and the third find what that left.
	for i, compared := range []uint64{want + 1, want, want} {
		old, err := weft.CompareAndSwap(ctx, r, off, compared, 1)
		if err != nil {
			return "", err
		}
		if found := []uint64{want, want, 1}[i]; old != found {
			return "", wrong(fmt.Sprintf("compare-and-swap found %#x instead of %#x", old, found))
		}
	}
	return "swap, add, or, xor, and, compare-and-swap", nil
}

// fenceOrder looks at the two things that a fence promises: that a later put to the
// same place wins, and that whoever sees a flag sees the data before it.
func (c *client) fenceOrder(ctx context.Context) (string, error) {
	round := 0
	n, err := repeat(200, 2000, func() error {
		round++
		size := []int{64, 4000, 40_000}[round%3]
		stale, data := c.fresh(size), c.fresh(size)
		err := c.ask(ctx, request{Do: watch, Size: size, Seed: c.seed}, func() error {
			first := c.remote.StartPut(0, weft.Bytes(stale))
			c.e.Fence()
			second := c.remote.StartPut(0, weft.Bytes(data))
			c.e.Fence()
			flag := c.remote.StartPut(flagAt, weft.Bytes(binary.LittleEndian.AppendUint64(nil, c.seed)))
			return weft.WaitAll(ctx, first, second, flag)
		})
		if errors.As(err, new(wrong)) {
			return fmt.Errorf("round %d: behind a fence, the peer saw a flag without its data (%w)", round, err)
		}
		return err
	})
	return fmt.Sprintf("%d rounds of put, fence, put, fence, flag", n), err
}

func (c *client) cancellation(ctx context.Context) (string, error) {
	const wait = 20 * time.Millisecond
	var slowest time.Duration
	b := make([]byte, dataSize)
	for name, start := range map[string]func() weft.Request{
		"send":    func() weft.Request { return c.e.StartSend(tagUnwanted, weft.Bytes(b), weft.Sync) },
		"receive": func() weft.Request { return c.w.StartRecv(weft.Match{Tag: tagUnwanted, From: c.e}, weft.Bytes(b)) },
	} {
		brief, cancel := context.WithTimeout(ctx, wait)
		began := time.Now()
		_, err := start().Wait(brief)
		cancel()
		if slowest = max(slowest, time.Since(began)-wait); !errors.Is(err, context.DeadlineExceeded) {
			return "", fmt.Errorf("a %s that nothing matches: %w", name, cmp.Or(err, errors.New("it succeeded")))
		}
	}
	// A get that is cancelled on its way may also finish first, but must then leave its buffer alone.
	over, cancel := context.WithCancel(ctx)
	cancel()
	if _, err := c.remote.StartGet(0, weft.Bytes(b)).Wait(over); err != nil && !errors.Is(err, context.Canceled) {
		return "", err
	}
	clear(b)
	if err := c.message(ctx, 100); err != nil {
		return "", fmt.Errorf("after cancelling: %w", err)
	}
	return fmt.Sprintf("send, receive and get; the slowest took %v", slowest.Round(10*time.Microsecond)),
		compare("after it was cancelled, the buffer of a get", b, make([]byte, dataSize))
}

func (c *client) closing(context.Context) (string, error) {
	return "", errors.Join(c.remote.Close(), c.e.Close())
}
