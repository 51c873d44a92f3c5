//go:build unix

package launch

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// maxLine is the longest line that is sure to stay whole.
	maxLine = 1 << 20

	// promptTime is the pause after which an unfinished line may be a prompt.
	promptTime = 50 * time.Millisecond

	// Once the job is over, only a daemon that left its group can still hold a
	// pipe. These bound the wait for it, yet let all that a pipe holds through.
	lingerTime  = 500 * time.Millisecond
	lingerBytes = 4 << 20
)

// An output is the stdout or stderr of one rank.
type output struct {
	pipe    *os.File
	sink    *sink
	label   string
	prompts bool // an unfinished line is shown after a pause, since this rank gets the input
	ended   bool // under the sink's lock
	over    atomic.Bool
}

// copy passes lines on until the pipe ends.
func (o *output) copy() {
	defer o.pipe.Close()
	var held []byte
	for late := 0; late < lingerBytes; {
		var pause time.Time
		if o.prompts && len(held) > 0 {
			pause = time.Now().Add(promptTime)
		}
		_ = o.pipe.SetReadDeadline(pause)
		over := o.over.Load() // after that, or the deadline that finish sets could be lost
		if over {
			o.finish() // Time spent on a slow sink does not count.
		}
		held = slices.Grow(held, 16<<10)
		n, err := o.pipe.Read(held[len(held):cap(held)])
		held = held[:len(held)+n]
		paused := !over && errors.Is(err, os.ErrDeadlineExceeded)
		if err != nil && !paused {
			break
		}
		if over {
			late += n
		}
		whole := bytes.LastIndexByte(held, '\n') + 1
		if paused || len(held)-whole > maxLine {
			whole = len(held)
		}
		o.sink.write(o, held[:whole])
		held = slices.Delete(held, 0, whole)
	}
	o.sink.write(o, held)
	o.sink.end(o)
}

// finish has copy return once the pipe falls silent.
func (o *output) finish() {
	o.over.Store(true)
	_ = o.pipe.SetReadDeadline(time.Now().Add(lingerTime)) // It may be closed already.
}
