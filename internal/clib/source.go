//go:build linux

package clib

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

const module = "github.com/weft-hpc/weft"

// findSource returns the folder of the module that this command was built from. That
// is the one that the compiler recorded. A build with -trimpath records none, and then
// it is the command's version in Go's module cache, or else the checkout that we are in.
func findSource(ctx context.Context, version string) (string, error) {
	_, file, _, _ := runtime.Caller(0)
	if dir := filepath.Join(file, "../../.."); filepath.IsAbs(dir) && isSource(dir) {
		return dir, nil
	}
	var download struct{ Dir, Error string }
	if strings.HasPrefix(version, "v") && !strings.HasSuffix(version, "+dirty") {
		out, _ := goTool(ctx, os.TempDir(), nil, "mod", "download", "-json", module+"@"+version) // Its output has the error.
		if json.Unmarshal(out, &download) == nil && isSource(download.Dir) {
			return download.Dir, nil
		}
	}
	if out, err := goTool(ctx, "", nil, "list", "-m", "-f", "{{.Dir}}", module); err == nil {
		if dir := strings.TrimSpace(string(out)); isSource(dir) {
			return dir, nil
		}
	}
	return "", fmt.Errorf("building the C libraries needs the source of weft %s; install the command again with go install: %s",
		version, cmp.Or(download.Error, "its checkout has changed or is gone"))
}

// isSource reports whether dir has a Go half that fits this command's C halves.
func isSource(dir string) bool {
	return digest(os.DirFS(filepath.Join(dir, "internal/clib"))) == digest(files)
}

// goTool runs Go for this system, whatever the user's own project has set.
func goTool(ctx context.Context, dir string, env []string, args ...string) ([]byte, error) {
	var complaints strings.Builder
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Stderr = dir, &complaints
	cmd.Env = slices.Concat(os.Environ(), env, []string{"GOOS=" + runtime.GOOS, "GOARCH=" + runtime.GOARCH, "GOWORK=off", "GOFLAGS=-mod=readonly"})
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("go %s: %w\n%s", args[0], err, &complaints)
	}
	return out, err
}
