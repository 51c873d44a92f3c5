// Counted does a fixed number of operations over rc, for scripts/softroce-count.
// Each is as in the test of ucx_perftest that it is compared with.
//
//	counted serve|drive ADDRESS latency|stream|put|get|fetch-add SIZE COUNT
package main

import (
	"context"
	"log"
	"os"
	"strconv"

	"github.com/weft-hpc/weft"
)

// A stream has this many operations under way.
const window = 32

const tag weft.Tag = 1

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T { // any, since it passes the value on
	check(err)
	return v
}

type side struct {
	ctx    context.Context
	w      *weft.Worker
	e      *weft.Endpoint
	buf    []byte
	count  int
	drives bool
}

func main() {
	if len(os.Args) != 6 {
		log.Fatal("usage: counted serve|drive ADDRESS latency|stream|put|get|fetch-add SIZE COUNT")
	}
	address, test, size := os.Args[2], os.Args[3], must(strconv.Atoi(os.Args[4]))
	s := side{ctx: context.Background(), count: must(strconv.Atoi(os.Args[5])), drives: os.Args[1] == "drive"}
	s.w = must(weft.NewWorker(weft.Config{Transports: []string{"rc"}}))
	region := must(s.w.Alloc(size, weft.RemoteAll|weft.DeviceAtomics))
	s.buf = region.Bytes()
	if s.drives {
		s.e = must(s.w.Dial(s.ctx, address))
		key := make([]byte, len(region.Key()))
		s.receive(key)
		s.drive(test, must(s.e.Open(s.ctx, key)))
		check(s.e.Flush(s.ctx))
		check(s.e.Send(s.ctx, tag, nil))
	} else {
		s.e = must(must(s.w.Listen(address)).Accept(s.ctx))
		check(s.e.Send(s.ctx, tag, region.Key()))
		s.serve(test)
		s.receive(nil)
	}
	c := s.w.Stats().Counters // Unlike the kernel's count, this has no retransmissions.
	log.Printf("%s %s %d: %d requests, of which %d empty writes", os.Args[1], test, s.count, c["rc_posts"], c["rc_empty_writes"])
	check(s.w.Close())
}

func (s *side) receive(b []byte) { must(s.w.Recv(s.ctx, weft.Match{Tag: tag, From: s.e}, b)) }

func (s *side) stream(start func() weft.Request) {
	var requests [window]weft.Request
	for i := range s.count + window {
		if i >= window {
			must(requests[i%window].Wait(s.ctx))
		}
		if i < s.count {
			requests[i%window] = start()
		}
	}
}

func (s *side) drive(test string, remote *weft.Remote) {
	switch test {
	case "stream":
		s.stream(func() weft.Request { return s.e.StartSend(tag, weft.Bytes(s.buf)) })
	case "put":
		s.stream(func() weft.Request { return remote.StartPut(0, weft.Bytes(s.buf)) })
	case "latency":
		for range s.count {
			check(s.e.Send(s.ctx, tag, s.buf))
			s.receive(s.buf)
		}
	case "get":
		for range s.count {
			check(remote.Get(s.ctx, 0, s.buf))
		}
	case "fetch-add":
		for range s.count {
			must(weft.Fetch(s.ctx, remote, 0, weft.Add, uint64(1)))
		}
	default:
		log.Fatalf("there is no test %q", test)
	}
}

func (s *side) serve(test string) {
	switch test {
	case "stream":
		s.stream(func() weft.Request { return s.w.StartRecv(weft.Match{Tag: tag, From: s.e}, weft.Bytes(s.buf)) })
	case "latency":
		for range s.count {
			s.receive(s.buf)
			check(s.e.Send(s.ctx, tag, s.buf))
		}
	}
}
