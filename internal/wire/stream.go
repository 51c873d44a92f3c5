package wire

import "github.com/weft-hpc/weft/internal/transport"

// The byte stream's frames for wide windows. A StreamWindow's
// B widens the window by that much. Offsets count from the start of the stream.
const (
	StreamData                 = 0x43 | transport.Bulk // A offset up to which more follows at once, B offset; payload data
	StreamBlocked transport.Op = 0x44                  // A the window, which the writer has used up; B bytes that its write has left
	StreamNarrow  transport.Op = 0x45                  // A bytes by which the writer narrows the window
)

// FirstStreamSpan is what a dialler may write before the listener widens its window.
const FirstStreamSpan = 4 << 10

// MaxStreamSpan is the widest that a stream's window may become.
const MaxStreamSpan = 1 << 30

// MaxLongEager bounds an eager message. MaxEager bounds an eager answer.
const MaxLongEager = 16 << 20
