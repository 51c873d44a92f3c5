package connect

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A process is a worker in a process of its own, configured by variables. It
// answers each command with one line, which starts with "error:" if it failed.
type process struct {
	*rig.Child
	t testing.TB
}

func startProcess(t testing.TB, o rig.Options, env ...string) process {
	t.Helper()
	o.Env = append([]string{"WEFT_LOG=debug"}, env...)
	return process{processRole.Start(t, o), t}
}

func (p process) try(command ...any) string {
	p.t.Helper()
	p.Say(command...)
	return p.Hear()
}

func (p process) do(command ...any) string {
	p.t.Helper()
	answer := p.try(command...)
	if strings.HasPrefix(answer, "error:") {
		p.t.Fatalf("%v: %s", command, answer)
	}
	return answer
}

func (p process) number(command string) int64 {
	p.t.Helper()
	n, err := strconv.ParseInt(p.do(command), 10, 64)
	testbed.Check(p.t, err)
	return n
}

// wantDial has p dial addr, and exercise an endpoint of the wanted transport.
func (p process) wantDial(addr, transport string) {
	p.t.Helper()
	if got := p.do("dial", addr); got != transport {
		p.t.Fatalf("connected over %s, want %s", got, transport)
	}
	p.do("exercise")
}

// A puppet is the inside of a process.
type puppet struct {
	ctx      context.Context
	w        *weft.Worker
	e        *weft.Endpoint // the last one dialled
	took     time.Duration  // how long that took
	accepted atomic.Int64
}

var commands = map[string]func(p *puppet, arg string) (any, error){
	"listen":      (*puppet).listen,
	"dial":        (*puppet).dial,
	"dial-many":   (*puppet).dialMany,
	"exercise":    (*puppet).exercise,
	"took":        func(p *puppet, _ string) (any, error) { return int64(p.took), nil },
	"accepted":    func(p *puppet, _ string) (any, error) { return p.accepted.Load(), nil },
	"pid":         func(*puppet, string) (any, error) { return os.Getpid(), nil },
	"cpu":         func(*puppet, string) (any, error) { return int64(rig.CPUTime()), nil },
	"heap":        func(*puppet, string) (any, error) { return rig.Measure().Heap, nil },
	"descriptors": func(*puppet, string) (any, error) { return rig.Measure().Descriptors, nil },
}

const insecureVariable = "WEFTTEST_INSECURE"

var processRole = rig.NewRole("process", func(parent *rig.Parent) error {
	w, err := weft.NewWorker(weft.Config{Insecure: len(parent.Args) > 0 && parent.Args[0] == "insecure" || os.Getenv(insecureVariable) != ""})
	if err != nil {
		return err
	}
	defer w.Close()
	p := &puppet{ctx: context.Background(), w: w}
	for line := range parent.Lines() {
		name, arg, _ := strings.Cut(line, " ")
		if answer, err := commands[name](p, arg); err != nil {
			parent.Say("error:", strings.ReplaceAll(err.Error(), "\n", "; "))
		} else {
			parent.Say(answer)
		}
	}
	return nil
})

// An echo server answers tagKey with the key of a region, and any other message with itself.
const (
	tagEcho weft.Tag = iota
	tagKey

	regionSize = 1 << 20
)

// listen starts an echo server and returns its dial string.
func (p *puppet) listen(addr string) (any, error) {
	region, err := p.w.Alloc(regionSize, weft.RemoteAll)
	if err != nil {
		return nil, err
	}
	l, err := p.w.Listen(addr)
	if err != nil {
		return nil, err
	}
	go func() {
		for e, err := l.Accept(p.ctx); err == nil; e, err = l.Accept(p.ctx) {
			p.accepted.Add(1)
			go func() {
				defer e.Close()
				for p.echo(e, region.Key()) == nil { //nolint:revive // The condition is the work.
				}
			}()
		}
	}()
	return l.DialString(), nil
}

func (p *puppet) echo(e *weft.Endpoint, key []byte) error {
	m, err := p.w.Claim(p.ctx, weft.Match{Ignore: weft.AnyTag, From: e})
	if err != nil {
		return err
	}
	data := make([]byte, m.Len)
	if _, err := m.Recv(p.ctx, data); err != nil {
		return err
	}
	if m.Tag == tagKey {
		data = key
	}
	return e.Send(p.ctx, m.Tag, data)
}

func (p *puppet) dial(addr string) (any, error) {
	start := time.Now()
	e, err := p.w.Dial(p.ctx, addr)
	if err != nil {
		return nil, err
	}
	p.e, p.took = e, time.Since(start)
	return e.Transport(), nil
}

// dialMany dials a number of times at once, uses each endpoint, and counts them by transport.
func (p *puppet) dialMany(arg string) (any, error) {
	var (
		count int
		addr  string
	)
	if _, err := fmt.Sscan(arg, &count, &addr); err != nil {
		return nil, err
	}
	endpoints, errs, start := make([]*weft.Endpoint, count), make([]error, count), make(chan struct{})
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() {
			<-start
			if endpoints[i], errs[i] = p.w.Dial(p.ctx, addr); errs[i] == nil {
				errs[i] = p.roundTrip(endpoints[i], testbed.Pattern(64, i))
			}
		})
	}
	close(start)
	all.Wait()
	transports := map[string]int{}
	for i, e := range endpoints {
		if errs[i] != nil {
			return nil, errs[i]
		}
		transports[e.Transport()]++
	}
	return transports, nil
}

func (p *puppet) roundTrip(e *weft.Endpoint, data []byte) error {
	if err := e.Send(p.ctx, tagEcho, data); err != nil {
		return err
	}
	back := testbed.Poisoned(len(data))
	if _, err := e.Recv(p.ctx, tagEcho, back); err != nil {
		return err
	}
	if !bytes.Equal(back, data) {
		return fmt.Errorf("a message of %d bytes came back changed", len(data))
	}
	return nil
}

// exercise moves data in each of the ways that may depend on the system, and closes the endpoint.
func (p *puppet) exercise(string) (any, error) {
	for _, size := range []int{8, 20 << 10, 3 << 20} {
		if err := p.roundTrip(p.e, testbed.Pattern(size, size)); err != nil {
			return nil, err
		}
	}
	if err := p.e.Send(p.ctx, tagKey, nil); err != nil {
		return nil, err
	}
	key := make([]byte, 256)
	n, err := p.e.Recv(p.ctx, tagKey, key)
	if err != nil {
		return nil, err
	}
	remote, err := p.e.Open(p.ctx, key[:n])
	if err != nil {
		return nil, err
	}
	data, back := testbed.Pattern(regionSize, int(p.took)), testbed.Poisoned(regionSize)
	err = errors.Join(remote.Put(p.ctx, 0, data), p.e.Flush(p.ctx), remote.Get(p.ctx, 0, back), p.e.Close())
	if err == nil && !bytes.Equal(back, data) {
		err = errors.New("the region came back changed")
	}
	return "ok", err
}

// parts splits a dial string into its port and addresses.
func parts(dialString string) (port string, addrs []string) {
	fields := strings.Split(dialString, "/")
	return fields[2], strings.Split(fields[3], ",")
}
