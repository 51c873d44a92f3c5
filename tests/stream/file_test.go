package stream

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func openFile(t *testing.T, data []byte) *os.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "data")
	testbed.Check(t, os.WriteFile(path, data, 0o600))
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	testbed.Check(t, err)
	t.Cleanup(func() { testbed.Check(t, f.Close()) })
	return f
}

// inverted embeds a file, and reads something else.
type inverted struct{ *os.File }

func (f inverted) Read(b []byte) (int, error) {
	n, err := f.File.Read(b)
	for i := range b[:n] {
		b[i] = ^b[i]
	}
	return n, err
}

func TestReadFromFiles(t *testing.T) {
	const size, start = 3<<20 + 5, 7
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		a, b := testbed.Pair(t, tr)
		conn, data := a.E.Conn(), testbed.Pattern(size, 1)
		for name, wrap := range map[string]func(*os.File) io.Reader{
			"whole":             func(f *os.File) io.Reader { return f },
			"limited":           func(f *os.File) io.Reader { return io.LimitReader(f, size/2) },
			"short":             func(f *os.File) io.Reader { return io.LimitReader(f, 100) },
			"section":           func(f *os.File) io.Reader { return io.NewSectionReader(f, 11, size/2) },
			"beyond the end":    func(f *os.File) io.Reader { return io.LimitReader(io.NewSectionReader(f, 11, 2*size), 3*size) },
			"with its own Read": func(f *os.File) io.Reader { return io.LimitReader(inverted{f}, size) },
		} {
			f, twin := openFile(t, data), openFile(t, data)
			for _, f := range []*os.File{f, twin} {
				testbed.Check(t, second(f.Seek(start, io.SeekStart)))
			}
			want, err := io.ReadAll(wrap(twin))
			testbed.Check(t, err)
			got, read := make([]byte, len(want)), make(chan error)
			go func() { read <- second(io.ReadFull(b.E.Conn(), got)) }()
			n, err := io.Copy(conn, wrap(f))
			testbed.Check(t, err)
			testbed.Check(t, second(f.WriteAt(testbed.Poisoned(size), 0))) // too late to matter
			testbed.Check(t, <-read)
			at, _ := f.Seek(0, io.SeekCurrent)
			if wantAt, _ := twin.Seek(0, io.SeekCurrent); n != int64(len(want)) || at != wantAt || !bytes.Equal(got, want) {
				t.Errorf("%s: copied %d bytes up to %d, want %d up to %d, or they differ", name, n, at, len(want), wantAt)
			}
		}
	})
}

func TestReadFromKeepsToTheDeadline(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		a, b := testbed.Pair(t, tr)
		conn, data := a.E.Conn(), testbed.Pattern(beyondWindow, 1)
		testbed.Check(t, conn.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
		n, err := io.Copy(conn, openFile(t, data))
		wantOpError(t, err, "write", os.ErrDeadlineExceeded)
		testbed.Check(t, conn.SetWriteDeadline(time.Time{}))
		testbed.Check(t, conn.Close())
		got, err := io.ReadAll(b.E.Conn())
		if testbed.Check(t, err); !bytes.Equal(got, data[:n]) {
			t.Errorf("%d bytes arrived of the %d reported", len(got), n)
		}
	})
}
