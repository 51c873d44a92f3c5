package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

//go:embed peers
var peerSources embed.FS

// output runs a command, and puts what it printed in its error.
func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

// source returns the root of weft's source.
func (l *lab) source(ctx context.Context) (string, error) {
	return shared(l, "source", func() (string, error) {
		root, err := output(exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/weft-hpc/weft"))
		if err != nil {
			return "", fmt.Errorf("find weft's source, which needs bench as the working directory: %w", err)
		}
		return root, nil
	})
}

// downloadModules gets what the rows' builds will need, since no network reaches them.
func (l *lab) downloadModules(ctx context.Context, rows []row) error {
	if !slices.ContainsFunc(rows, func(r row) bool { return slices.Contains(r.needs(), "go") }) {
		return nil
	}
	root, err := l.source(ctx)
	if err == nil {
		_, err = output(exec.CommandContext(ctx, "go", "-C", root, "mod", "download"))
	}
	return err
}

// buildGo builds a command of the module in that folder of weft's source, once.
func (l *lab) buildGo(ctx context.Context, module, command string) (string, error) {
	binary := filepath.Join(l.dir, filepath.Base(command))
	return shared(l, binary, func() (string, error) {
		root, err := l.source(ctx)
		if err == nil {
			_, err = output(exec.CommandContext(ctx, "go", "build", "-C", filepath.Join(root, module), "-o", binary, command))
		}
		return binary, err
	})
}

// buildC compiles a file in peers with one of Open MPI's compilers, once.
func (l *lab) buildC(ctx context.Context, compiler, file string) (string, error) {
	dir, err := shared(l, "peers' sources", func() (string, error) {
		dir := filepath.Join(l.dir, "peers")
		return dir, errors.Join(os.RemoveAll(dir), os.CopyFS(l.dir, peerSources))
	})
	if err != nil {
		return "", err
	}
	binary := filepath.Join(dir, strings.TrimSuffix(file, ".c"))
	return shared(l, binary, func() (string, error) {
		cmd := exec.CommandContext(ctx, l.tool(compiler), "-O2", "-Wall", "-Wextra", "-Werror", "-o", binary, filepath.Join(dir, file))
		cmd.Env = append(os.Environ(), "OMPI_CC=cc", "OSHMEM_CC=cc")
		_, err := output(cmd)
		return binary, err
	})
}
