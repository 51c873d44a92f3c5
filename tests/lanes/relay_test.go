package lanes

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A relay stands between a dialler and a listener on loopback, and breaks their connections.
type relay struct {
	t    *testing.T
	addr string
	stop func() // closes its port and resets its connections

	mu      sync.Mutex
	target  string
	conns   []*relayed // in the order they came
	out     bool       // new connections are reset at once
	running sync.WaitGroup
}

type relayed struct {
	near, far *net.TCPConn
	stalled   atomic.Bool
	rate      atomic.Int64 // bytes a second each way, unless zero
	reads     atomic.Int64
}

// via starts the relay, and returns its address.
func (r *relay) via(target string) string {
	r.target, r.addr = target, "127.0.0.1:0"
	r.start()
	r.t.Cleanup(func() {
		r.stop()
		r.running.Wait()
	})
	return r.addr
}

// start opens the relay's port, which is the same after a stop.
func (r *relay) start() {
	var ln net.Listener
	eventually(r.t, "the relay had its port", func() bool {
		ln, _ = net.Listen("tcp", r.addr) // another socket may have it for a moment
		return ln != nil
	})
	r.outage(false)
	accepting := make(chan struct{})
	go func() {
		defer close(accepting)
		for near, err := ln.Accept(); err == nil; near, err = ln.Accept() {
			r.serve(near.(*net.TCPConn))
		}
	}()
	r.addr, r.stop = ln.Addr().String(), func() {
		ln.Close()
		<-accepting
		r.outage(true)
	}
}

func (r *relay) serve(near *net.TCPConn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = near.SetLinger(0)
	if r.out {
		near.Close()
		return
	}
	far, err := net.Dial("tcp", r.target)
	if err != nil {
		near.Close()
		return
	}
	c := &relayed{near: near, far: far.(*net.TCPConn)}
	r.conns = append(r.conns, c)
	r.running.Go(func() { c.copy(c.near, c.far) })
	r.running.Go(func() { c.copy(c.far, c.near) })
}

// copy keeps what it has read during a stall, and passes it on afterwards.
func (c *relayed) copy(to, from *net.TCPConn) {
	defer to.CloseWrite() //nolint:errcheck // it may have been reset
	for buf := make([]byte, 64<<10); ; {
		limit := len(buf)
		if c.rate.Load() > 0 {
			limit = 512
		}
		n, err := from.Read(buf[:limit])
		c.reads.Add(1)
		if rate := c.rate.Load(); rate > 0 {
			time.Sleep(time.Duration(min(n, 512)) * time.Second / time.Duration(rate))
		}
		for c.stalled.Load() {
			time.Sleep(5 * time.Millisecond)
		}
		if _, werr := to.Write(buf[:n]); err != nil || werr != nil {
			return
		}
	}
}

func (c *relayed) reset() {
	_ = c.far.SetLinger(0)
	c.near.Close()
	c.far.Close()
	c.stalled.Store(false)
}

func (r *relay) conn(i int) *relayed {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.conns[i]
}

// outage resets every connection, and the new ones too until it is ended.
func (r *relay) outage(on bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.out = on; on {
		for _, c := range r.conns {
			c.reset()
		}
	}
}

func (r *relay) retarget(target string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.target = target
}
