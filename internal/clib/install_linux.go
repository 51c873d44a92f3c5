package clib

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// self is this command's executable, even if its file has been replaced.
const self = "/proc/self/exe"

// Cached returns the prefix of the installation in the user's cache that belongs to
// this command, whose version is given. If it has to build that, it says so on log.
func Cached(ctx context.Context, version string, log io.Writer) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no folder for the C libraries: %w", err)
	}
	command, err := os.ReadFile(self)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(command)
	prefix := filepath.Join(cache, "weft", "openshmem", fmt.Sprintf("%x", sum[:8]))
	if _, err := os.Stat(prefix); err == nil {
		return prefix, nil
	}
	unlock, err := lock(filepath.Dir(prefix)) // A parallel make starts many compilers at once.
	if err != nil {
		return "", err
	}
	defer unlock() //nolint:errcheck // It closes a file that was never written.
	if _, err := os.Stat(prefix); err == nil {
		return prefix, nil
	}
	fmt.Fprintln(log, "weft: building the C libraries, once, in", prefix)
	unfinished := prefix + ".new"
	defer os.RemoveAll(unfinished)
	if err := build(ctx, unfinished, version, log); err != nil {
		return "", err
	}
	return prefix, os.Rename(unfinished, prefix)
}

func lock(dir string) (unlock func() error, err error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX); err != nil {
		f.Close()
		return nil, fmt.Errorf("locking %s: %w", f.Name(), err)
	}
	return f.Close, nil
}

// Install copies the cached installation to prefix, and adds oshrun with a copy of
// this command. The result depends on nothing outside it, and may be moved.
func Install(ctx context.Context, prefix, version string, log io.Writer) error {
	if err := os.MkdirAll(prefix, 0o755); err != nil {
		return err
	}
	cached, err := Cached(ctx, version, log)
	if err != nil {
		return err
	}
	copyFile := func(from, name string, mode fs.FileMode) error {
		contents, err := os.ReadFile(from)
		if err != nil {
			return err
		}
		return write(filepath.Join(prefix, name), string(contents), mode)
	}
	err = fs.WalkDir(os.DirFS(cached), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		return copyFile(filepath.Join(cached, name), name, info.Mode())
	})
	launcher, _ := files.ReadFile("openshmem/bin/oshrun")
	return cmp.Or(err, copyFile(self, "libexec/weft", 0o755), write(filepath.Join(prefix, "bin/oshrun"), string(launcher), 0o755))
}
