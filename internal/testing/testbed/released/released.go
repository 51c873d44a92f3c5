// Package released gives tests the source of the last release, from the
// repository's history, so that they can build programs against it.
package released

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
)

// Commit is the last release.
const Commit = "aa27f3fa5a1a84711e5ff7ca5b42d57e27722fab"

// Need calls [rig.Unavailable] unless the release is in the history. It is not
// in a shallow clone, nor in the module cache.
func Need(t testing.TB) {
	t.Helper()
	if _, err := run(".", rig.NeedTool(t, "git"), "cat-file", "-e", Commit); err != nil {
		rig.Unavailable(t, "needs a clone with the full history: %v", err)
	}
}

// Build unpacks the release into dir, adds today's files to its package pkg, and
// runs a go command there, such as "build" or "test", "-c". It returns the program.
func Build(dir, pkg string, files []string, command ...string) (program string, err error) {
	if err := Unpack(dir); err != nil {
		return "", err
	}
	folder := filepath.Join(dir, pkg)
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return "", err
	}
	for _, name := range files {
		source, err := os.ReadFile(name)
		if err != nil {
			return "", err
		}
		if err := os.WriteFile(filepath.Join(folder, filepath.Base(name)), source, 0o644); err != nil {
			return "", err
		}
	}
	program = filepath.Join(dir, "released.exe")
	// Without -trimpath, each new folder would miss the build cache.
	_, err = run(folder, "go", append(command, "-trimpath", "-o", program)...)
	return program, err
}

// Unpack writes the release's source into dir.
func Unpack(dir string) error {
	root, err := run(".", "git", "rev-parse", "--show-toplevel")
	if err != nil {
		return err
	}
	archive, err := run(strings.TrimSpace(string(root)), "git", "archive", "--format=zip", "-0", Commit)
	if err != nil {
		return err
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return err
	}
	return os.CopyFS(dir, files)
}

func run(dir, tool string, args ...string) ([]byte, error) {
	var complaints bytes.Buffer
	cmd := exec.Command(tool, args...)
	cmd.Dir, cmd.Stderr = dir, &complaints
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%v: %w\n%s", cmd, err, &complaints)
	}
	return out, nil
}
