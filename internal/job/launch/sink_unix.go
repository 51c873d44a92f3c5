//go:build unix

package launch

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

// An unfinished line that is already shown keeps other lines waiting, so that it
// can still end whole. These bound how long they wait and how much of them.
const (
	maxWait    = time.Second
	maxWaiting = 1 << 20
)

// A sink takes the lines of many outputs.
type sink struct {
	mu  *sync.Mutex // shared by a job's sinks, which may be one writer
	w   io.Writer
	buf []byte
	err error

	open         *output // whose line is unfinished
	waiting      []piece // what others have written since
	waitingBytes int
	timer        *time.Timer // ends their wait
}

// A piece is text from an output, or from the launcher if that is nil.
type piece struct {
	from *output
	text []byte
}

// newSinks returns the same sink twice if both writers lead to one file.
func newSinks(stdout, stderr io.Writer) (_, _ *sink) {
	mu := new(sync.Mutex)
	out := &sink{mu: mu, w: stdout}
	if a, b := fileInfo(stdout), fileInfo(stderr); a != nil && b != nil && os.SameFile(a, b) {
		return out, out
	}
	return out, &sink{mu: mu, w: stderr}
}

func fileInfo(w io.Writer) os.FileInfo {
	f, ok := w.(*os.File)
	if !ok {
		return nil
	}
	info, _ := f.Stat() // A file that cannot be examined is like no other.
	return info
}

// write shows text now, or once another output's unfinished line has ended.
func (s *sink) write(from *output, text []byte) {
	if len(text) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil || s.open == from || s.open.ended {
		s.show(piece{from, text})
		if s.open == nil {
			s.showWaiting()
		}
		return
	}
	if s.waiting == nil {
		s.timer = time.AfterFunc(maxWait, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.showWaiting()
		})
	}
	s.waiting = append(s.waiting, piece{from, bytes.Clone(text)})
	if s.waitingBytes += len(text); s.waitingBytes > maxWaiting {
		s.showWaiting()
	}
}

// end records that an output will write no more, so that nothing waits for it.
func (s *sink) end(o *output) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if o.ended = true; s.open == o {
		s.showWaiting()
	}
}

func (s *sink) showWaiting() {
	if s.waiting == nil {
		return
	}
	s.timer.Stop()
	for _, p := range s.waiting {
		s.show(p)
	}
	s.waiting, s.waitingBytes = nil, 0
}

// show writes a piece, and first ends any unfinished line of another output.
func (s *sink) show(p piece) {
	if s.w == nil || s.err != nil {
		return
	}
	s.buf = s.buf[:0]
	if s.open != nil && s.open != p.from {
		s.buf, s.open = append(s.buf, '\n'), nil
	}
	for line := range bytes.Lines(p.text) {
		if s.open == nil && p.from != nil {
			s.buf = append(s.buf, p.from.label...)
		}
		s.buf, s.open = append(s.buf, line...), nil
	}
	if p.text[len(p.text)-1] != '\n' {
		s.open = p.from
	}
	if _, err := s.w.Write(s.buf); err != nil {
		s.err = fmt.Errorf("writing the job's output: %w", err)
	}
}
