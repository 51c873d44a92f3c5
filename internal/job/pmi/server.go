package pmi

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"strconv"
	"sync"
)

// storePrefix begins the name of a job's store, and tells a rank that the launcher is weft's.
const storePrefix = "weft-"

// A Server is the launcher's side of one job.
type Server struct {
	name  string // It is unique, since MPICH names its shared memory after it.
	size  int
	abort func(rank, code int)

	mu        sync.Mutex
	changed   sync.Cond
	published map[string]string
	pending   map[string]string // put since the last barrier
	arrived   int               // ranks in the current barrier
	passed    int               // barriers so far
	left      int               // the first rank that left, or -1
	blames    map[int]int       // for a rank that cannot go on, the one whose fault that is
}

// NewServer makes the server of a job. It calls abort when a rank asks to end the job.
func NewServer(size int, abort func(rank, code int)) *Server {
	s := &Server{
		name: storePrefix + rand.Text(), size: size, abort: abort, left: -1,
		published: make(map[string]string), pending: make(map[string]string), blames: make(map[int]int),
	}
	s.changed.L = &s.mu
	return s
}

// Serve answers one rank until it finalizes, aborts or hangs up. It returns an
// error only if the rank sent something that is not PMI-1.
func (s *Server) Serve(rank int, conn io.ReadWriter) error {
	defer s.Leave(rank)
	r := newLineReader(conn)
	for {
		if _, err := r.Peek(1); err != nil {
			return nil
		}
		request, err := readLine(r)
		if err != nil {
			return fmt.Errorf("PMI: %w", err)
		}
		switch request["cmd"] { // These have no reply.
		case "blame":
			s.blame(rank, request)
			continue
		case "abort":
			code, err := strconv.Atoi(request["exitcode"])
			if err != nil {
				code = 1
			}
			s.abort(rank, code)
			return nil
		}
		reply, err := s.answer(rank, request)
		if err != nil {
			return fmt.Errorf("PMI: %w", err)
		}
		if _, err := io.WriteString(conn, "cmd="+reply+"\n"); err != nil || request["cmd"] == "finalize" {
			return nil
		}
	}
}

// Connect returns the client of a rank that runs in this process.
func (s *Server) Connect(ctx context.Context, rank int) (*Client, error) {
	ours, theirs := net.Pipe()
	go func() {
		defer ours.Close()
		_ = s.Serve(rank, ours) // A Client speaks nothing but PMI-1.
	}()
	return NewClient(ctx, theirs, rank, s.size)
}

// Leave fails every barrier from now on, since rank will not come to it.
func (s *Server) Leave(rank int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.left < 0 {
		s.left = rank
		s.changed.Broadcast()
	}
}

// Blamed returns the rank without which rank could not go on, if there is one.
func (s *Server) Blamed(rank int) (other int, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	other, ok = s.blames[rank]
	return other, ok
}

func (s *Server) blame(rank int, request line) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if other, err := strconv.Atoi(request["rank"]); err == nil {
		s.blames[rank] = other
	}
}

func (s *Server) answer(rank int, request line) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key, value := request["key"], request["value"]
	switch request["cmd"] {
	case "init":
		if request["pmi_version"] != "1" {
			return "response_to_init pmi_version=1 pmi_subversion=1 rc=-1 msg=only_version_1", nil
		}
		return "response_to_init pmi_version=1 pmi_subversion=1 rc=0", nil
	case "get_maxes":
		return fmt.Sprintf("maxes rc=0 kvsname_max=%d keylen_max=%d vallen_max=%d", maxName, maxKey, maxValue), nil
	case "get_my_kvsname":
		return "my_kvsname rc=0 kvsname=" + s.name, nil
	case "get_appnum":
		return "appnum rc=0 appnum=0", nil
	case "get_universe_size":
		return fmt.Sprint("universe_size rc=0 size=", s.size), nil
	case "put":
		if key == "" || len(key) >= maxKey || len(value) >= maxValue {
			return "put_result rc=-1 msg=key_or_value_out_of_limits", nil
		}
		s.pending[key] = value
		return "put_result rc=0", nil
	case "get":
		if value, ok := s.published[key]; ok {
			return "get_result rc=0 value=" + value, nil
		}
		return "get_result rc=-1 msg=no_such_key", nil
	case "barrier_in":
		return s.barrier(rank), nil
	case "finalize":
		return "finalize_ack rc=0", nil
	}
	return "", errors.New("unknown command " + strconv.Quote(request["cmd"]))
}

func (s *Server) barrier(rank int) string {
	this := s.passed
	if s.arrived++; s.arrived == s.size && s.left < 0 {
		maps.Copy(s.published, s.pending)
		clear(s.pending)
		s.arrived = 0
		s.passed++
		s.changed.Broadcast()
	}
	for s.passed == this && s.left < 0 {
		s.changed.Wait()
	}
	if s.passed == this {
		s.blames[rank] = s.left
		return fmt.Sprintf("barrier_out rc=-1 msg=rank_%d_has_left_the_job", s.left)
	}
	return "barrier_out rc=0"
}
