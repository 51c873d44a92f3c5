package check

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/weft-hpc/weft"
)

// protocol changes with the requests below.
const protocol = 1

const (
	tagHello weft.Tag = iota + 0x636865636b
	tagRequest
	tagVerdict
	tagData
	tagUnwanted // nothing ever receives it

	echoID = 0x6368
	callID = 0x6369

	// The server's region has data, and then a word for flags and one for atomics.
	dataSize   = 1 << 20
	flagAt     = dataSize
	wordAt     = dataSize + 8
	regionSize = dataSize + 16
)

// A hello is the server's first message.
type hello struct {
	Protocol  int
	Host      Host
	Failure   string // why it cannot take part
	Key       []byte
	DeviceKey []byte // of a word with DeviceAtomics
	NoDevice  string // or why there is none
}

type action string

const (
	echo    action = "echo"    // receive a message and send it back
	sink    action = "sink"    // receive Count messages
	fill    action = "fill"    // write a pattern into the region
	inspect action = "inspect" // compare the region with a pattern
	watch   action = "watch"   // inspect as soon as the flag holds Seed
)

// A request gets a verdict, which is empty unless the server saw wrong bytes.
type request struct {
	Do          action
	Size, Count int
	Seed        uint64
}

// A Server is the passive side of checks.
type Server struct {
	w *weft.Worker
	l *weft.Listener
}

// Listen makes a server, which Serve then runs and closes.
func Listen(cfg weft.Config, address string) (*Server, error) {
	w, err := weft.NewWorker(cfg)
	if err != nil {
		return nil, err
	}
	l, err := w.Listen(address)
	if err != nil {
		_ = w.Close()
		return nil, err
	}
	return &Server{w, l}, nil
}

// Address is where it listens.
func (s *Server) Address() string { return s.l.Addr().String() }

// Serve answers any number of checks until ctx ends.
func (s *Server) Serve(ctx context.Context) {
	var sessions sync.WaitGroup
	defer sessions.Wait()
	defer s.w.Close()
	s.w.Handle(echoID, func(m *weft.Message) {
		from, header, data := m.From, string(m.Header), make([]byte, min(m.Len, dataSize))
		if _, err := m.Recv(ctx, data); err == nil {
			_ = from.SendActive(ctx, echoID, []byte(header), data) // the client reports a missing answer
		}
	})
	s.w.Handle(callID, func(m *weft.Message) {
		all := append(slices.Clone(m.Header), make([]byte, min(m.Len, dataSize))...)
		if _, err := m.Recv(ctx, all[len(m.Header):]); err != nil {
			m.Fail(err)
			return
		}
		_ = m.Reply(ctx, all) // likewise
	})
	for {
		e, err := s.l.Accept(ctx)
		if err != nil {
			return
		}
		sessions.Go(func() {
			defer e.Abort()
			ctx, cancel := context.WithTimeout(ctx, runLimit+stepLimit)
			defer cancel()
			sessions.Go(func() { _, _ = io.Copy(e.Conn(), e.Conn()) }) // until the endpoint ends
			_ = s.session(ctx, e)                                      // the client reports what went wrong
		})
	}
}

func (s *Server) session(ctx context.Context, e *weft.Endpoint) error {
	h := hello{Protocol: protocol, Host: describeHost(s.w)}
	region, err := s.w.Register(make([]byte, regionSize), weft.RemoteAll)
	if err != nil {
		h.Failure = err.Error()
		return errors.Join(send(ctx, e, tagHello, h), e.Close())
	}
	defer region.Close()
	h.Key = region.Key()
	if word, err := s.w.Alloc(8, weft.RemoteAll|weft.DeviceAtomics); err != nil {
		h.NoDevice = err.Error()
	} else {
		defer word.Close()
		h.DeviceKey = word.Key()
	}
	if err := send(ctx, e, tagHello, h); err != nil {
		return err
	}
	scratch := make([]byte, dataSize)
	for {
		var r request
		if err := receive(ctx, e, tagRequest, &r); err != nil {
			return err
		}
		if r.Size < 0 || r.Size > dataSize {
			return fmt.Errorf("a request for %d bytes", r.Size)
		}
		var verdict wrong
		if err := r.serve(ctx, s.w, e, region, scratch[:r.Size]); err != nil && !errors.As(err, &verdict) {
			return err
		}
		if err := send(ctx, e, tagVerdict, verdict); err != nil {
			return err
		}
	}
}

func (r request) serve(ctx context.Context, w *weft.Worker, e *weft.Endpoint, region *weft.Region, scratch []byte) error {
	shared := region.Bytes()
	switch r.Do {
	case echo:
		n, err := e.Recv(ctx, tagData, scratch)
		if err != nil {
			return err
		}
		return e.Send(ctx, tagData, scratch[:n])
	case sink:
		return inWindows(ctx, r.Count, func() weft.Request {
			return w.StartRecv(weft.Match{Tag: tagData, From: e}, weft.Bytes(shared[:r.Size]))
		})
	case fill:
		copy(shared, pattern(r.Seed, r.Size))
		return nil
	case watch:
		flag := make([]byte, 8)
		raised := func() bool { return binary.LittleEndian.Uint64(snapshot(flag, shared[flagAt:])) == r.Seed }
		if err := region.Wait(ctx, raised); err != nil {
			return err
		}
		fallthrough
	case inspect:
		return compare("in the peer's memory, a put", snapshot(scratch, shared), pattern(r.Seed, r.Size))
	}
	return fmt.Errorf("an unknown request %q", r.Do)
}
