package wireup

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/transport/rawfd"
)

// A socketFile is a meeting in SocketDir. It exists only during one handshake.
//
// Others may write to the folder, and so may replace the file at any moment. It is
// therefore opened once, without following a link, and then used through /proc.
// That also lifts the limit of 107 bytes on the path of a socket.
type socketFile struct {
	dir, name string
	folder    *os.File
	file      *os.File
	stat      unix.Stat_t
}

func pathOf(f *os.File) string { return fmt.Sprint("/proc/self/fd/", f.Fd()) }

func (s *socketFile) path() string { return pathOf(s.folder) + "/" + s.name }

func (s *socketFile) openFolder() (err error) {
	s.folder, err = os.OpenFile(s.dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	return err
}

func (s *socketFile) openFile() (err error) {
	if s.file, err = os.OpenFile(s.path(), unix.O_PATH|unix.O_NOFOLLOW, 0); err != nil {
		return err
	}
	if err := unix.Fstat(int(s.file.Fd()), &s.stat); err != nil {
		return os.NewSyscallError("fstat", err)
	}
	if s.stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return fmt.Errorf("%s is not a socket", s.name)
	}
	return nil
}

func (s *socketFile) describe(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("in SocketDir %s: %w", s.dir, err)
}

func (s *socketFile) listen() (*rawfd.Socket, error) {
	if err := s.openFolder(); err != nil {
		return nil, s.describe(err)
	}
	ln, err := rawfd.ListenPackets(s.path())
	if err != nil {
		return nil, s.describe(err)
	}
	if err = s.openFile(); err == nil && int(s.stat.Uid) != os.Geteuid() {
		err = fmt.Errorf("%s belongs to user %d, not to this one", s.name, s.stat.Uid)
	}
	if err == nil {
		// The peer may be any user that knows the secret. The tokens keep others out.
		err = os.Chmod(pathOf(s.file), 0o666)
	}
	if err != nil {
		_ = ln.Close()
		return nil, s.describe(err)
	}
	return ln, nil
}

func (s *socketFile) dial() (*rawfd.Socket, error) {
	if err := s.openFolder(); err != nil {
		return nil, s.describe(err)
	}
	switch err := s.openFile(); {
	case errors.Is(err, os.ErrNotExist):
		return nil, s.describe(errors.New("the peer's socket is not there, so the two sides do not share the folder"))
	case err != nil:
		return nil, s.describe(err)
	}
	conn, err := rawfd.DialPackets(pathOf(s.file))
	return conn, s.describe(err)
}

// place names this boot and the socket's inode.
func (s *socketFile) place() string {
	if bootID() == "" {
		return ""
	}
	return fmt.Sprintf("%s %d:%d", bootID(), s.stat.Dev, s.stat.Ino)
}

// close removes the socket. Both sides do so, since either may have crashed.
func (s *socketFile) close() {
	if s.file != nil {
		_ = unix.Unlink(s.path())
	}
	s.file.Close()
	s.folder.Close()
}

// prepareSocketDir clears away the sockets of processes that crashed while connecting.
func (n *Node) prepareSocketDir() error {
	dir := n.settings.SocketDir
	if dir == "" {
		return nil
	}
	folder, err := os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return fmt.Errorf("SocketDir (%s): %w", config.EnvSocketDir, err)
	}
	defer folder.Close()
	if err := unix.Faccessat(unix.AT_FDCWD, dir, unix.W_OK|unix.X_OK, unix.AT_EACCESS); err != nil {
		n.log.Warn("cannot write to SocketDir, so this worker's dials cannot use it", "folder", dir, "error", err)
		return nil
	}
	entries, _ := os.ReadDir(dir) // A folder that cannot be listed still serves.
	for _, entry := range entries {
		digits, ours := strings.CutPrefix(entry.Name(), socketPrefix)
		id, err := hex.DecodeString(digits)
		path := pathOf(folder) + "/" + entry.Name()
		if ours && err == nil && len(id) == socketBytes && entry.Type() == os.ModeSocket && isStale(path) {
			_ = unix.Unlink(path) // Another worker may be first, or the folder may be sticky.
		}
	}
	return nil
}

// isStale reports whether no socket is bound at path. It connects with the wrong
// type, which a live socket answers with another error and never notices.
func isStale(path string) bool {
	conn, err := net.Dial("unixgram", path)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, unix.ECONNREFUSED)
}
