//go:build unix

package launch

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxLine is the longest line that is sure to stay whole.
	maxLine = 1 << 20

	// Once the job is over, only a daemon that left its group can still hold a
	// pipe. These bound the wait for it, yet let all that a pipe holds through.
	lingerTime  = 500 * time.Millisecond
	lingerBytes = 4 << 20
)

// A sink takes the lines of many outputs.
type sink struct {
	mu   *sync.Mutex // shared by a job's sinks, which are often one terminal
	w    io.Writer
	open *output // whose line is unfinished
	buf  []byte
	err  error
}

func newSinks(stdout, stderr io.Writer) (_, _ *sink) {
	mu := new(sync.Mutex)
	return &sink{mu: mu, w: stdout}, &sink{mu: mu, w: stderr}
}

// write takes text from an output, or from the launcher if that is nil.
func (s *sink) write(from *output, text []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.w == nil || s.err != nil || len(text) == 0 {
		return
	}
	s.buf = s.buf[:0]
	if s.open != nil && s.open != from {
		s.buf, s.open = append(s.buf, '\n'), nil
	}
	for line := range bytes.Lines(text) {
		if s.open == nil && from != nil {
			s.buf = append(s.buf, from.label...)
		}
		s.buf, s.open = append(s.buf, line...), nil
	}
	if text[len(text)-1] != '\n' {
		s.open = from
	}
	if _, err := s.w.Write(s.buf); err != nil {
		s.err = fmt.Errorf("writing the job's output: %w", err)
	}
}

// An output is the stdout or stderr of one rank.
type output struct {
	pipe  *os.File
	sink  *sink
	label string
	over  atomic.Bool
}

// copy passes whole lines on until the pipe ends.
func (o *output) copy() {
	defer o.pipe.Close()
	var held []byte
	for late := 0; late < lingerBytes; {
		over := o.over.Load()
		if over {
			o.finish() // Time spent on a slow sink does not count.
		}
		held = slices.Grow(held, 16<<10)
		n, err := o.pipe.Read(held[len(held):cap(held)])
		held = held[:len(held)+n]
		if err != nil {
			break
		}
		if over {
			late += n
		}
		whole := bytes.LastIndexByte(held, '\n') + 1
		if len(held)-whole > maxLine {
			whole = len(held)
		}
		o.sink.write(o, held[:whole])
		held = slices.Delete(held, 0, whole)
	}
	o.sink.write(o, held)
}

// finish has copy return once the pipe falls silent.
func (o *output) finish() {
	o.over.Store(true)
	_ = o.pipe.SetReadDeadline(time.Now().Add(lingerTime)) // It may be closed already.
}
