package layout

import (
	"math"
	"os"

	"github.com/weft-hpc/weft/internal/mem/file"
)

// File describes n bytes of f from off on.
func File(f *os.File, off int64, n int) Buffer {
	switch {
	case f == nil:
		return refuse("invalid file layout: the file is nil")
	case off < 0 || n < 0 || int64(n) > math.MaxInt64-off:
		return refuse("invalid file layout: %d bytes at offset %d", n, off)
	}
	return (&Selection{List: List{[]Run{{End: n}}}, File: file.Range{File: f, Off: off}}).Buffer()
}

// InFile reports whether the bytes lie in a file.
func (b Buffer) InFile() bool { return b.stride == selected && b.selection().File.File != nil }

// File returns the range of a Buffer that is InFile.
func (b Buffer) File() file.Range { return b.selection().File }

// Staged reports whether the bytes are on a GPU or in a file, and so move only through
// other memory. Such a Buffer is never Contiguous, and packing or unpacking it is a fault.
func (b Buffer) Staged() bool { return b.stride == selected && b.selection().staged() }

func (s *Selection) staged() bool { return s.GPU != nil || s.File.File != nil }

// Window describes size bytes, of which only those from off on that data holds may be touched.
func Window(data []byte, off, size int) Buffer {
	runs := make([]Run, 0, 3)
	for _, end := range [...]int{off, off + len(data), size} {
		if end > 0 && (len(runs) == 0 || end > runs[len(runs)-1].End) {
			runs = append(runs, Run{End: end})
		}
	}
	return (&Selection{Memory: data, List: List{runs}}).Buffer()
}
