//go:build linux

package clib

import (
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft-hpc/weft/internal/clib/openshmem"

	// The libraries are cached by the command's contents, so it must change when they would.
	_ "github.com/weft-hpc/weft/shmem"
)

//go:embed gohalf loader openshmem/bin openshmem/bridge openshmem/c weft
var files embed.FS

// interfaces are the headers on which the halves must agree.
var interfaces = []string{"loader/gohalf.h", "openshmem/bridge/bridge.h", "weft/bridge/bridge.h", "weft/include/weft.h"}

// digest identifies the interfaces in a tree like this folder. A header that is missing counts as empty.
func digest(tree fs.FS) string {
	sum := sha256.New()
	for _, name := range interfaces {
		text, _ := fs.ReadFile(tree, name)
		sum.Write(text)
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:8])
}

func defineInterface() string { return `-DWEFT_INTERFACE="` + digest(files) + `"` }

// A builder makes an installation in prefix.
type builder struct {
	prefix   string
	scratch  string // has a copy of files
	compiler []string
	log      io.Writer
}

// compiler returns the user's choice, unless that is a wrapper which would build the libraries first.
func compiler() []string {
	words := strings.Fields(os.Getenv("OSHMEM_CC"))
	isWrapper := func(word string) bool {
		return slices.Contains([]string{"oshcc", "oshc++", "weft"}, filepath.Base(word))
	}
	if len(words) == 0 || slices.ContainsFunc(words, isWrapper) {
		return []string{"cc"}
	}
	return words
}

// build writes the headers, the libraries, the compiler wrappers and the pkg-config files.
func build(ctx context.Context, prefix, version string, log io.Writer) error {
	b := builder{prefix: prefix, log: log, compiler: compiler()}
	if _, err := exec.LookPath(b.compiler[0]); err != nil {
		return fmt.Errorf("the C libraries need a C compiler; install one, or name it in OSHMEM_CC: %w", err)
	}
	if _, err := exec.LookPath("go"); err != nil {
		return fmt.Errorf("building the C libraries needs Go: %w", err)
	}
	source, err := findSource(ctx, version)
	if err != nil {
		return err
	}
	if b.scratch, err = os.MkdirTemp("", "weft-cc"); err != nil {
		return err
	}
	defer os.RemoveAll(b.scratch)
	if err := b.writeFiles(); err != nil {
		return err
	}
	inGo := make(chan error)
	go func() { inGo <- b.buildGo(ctx, source) }()
	return errors.Join(b.buildC(ctx), <-inGo)
}

// writeFiles writes all that needs no compiler.
func (b builder) writeFiles() error {
	installed, routines, err := openshmem.Generated()
	if err != nil {
		return err
	}
	err = cmp.Or(os.CopyFS(b.scratch, files), write(filepath.Join(b.scratch, "openshmem/c/routines.c"), routines, 0o644))
	for name, from := range map[string]string{"include/weft.h": "weft/include/weft.h", "lib/pkgconfig/weft.pc": "weft/weft.pc"} {
		text, _ := files.ReadFile(from)
		installed[name] = string(text)
	}
	for name, text := range installed {
		mode := fs.FileMode(0o644)
		if strings.HasPrefix(name, "bin/") {
			mode = 0o755
		}
		err = cmp.Or(err, write(filepath.Join(b.prefix, name), text, mode))
	}
	return err
}

func (b builder) buildC(ctx context.Context) error {
	return errors.Join(
		b.library(ctx, "libweft.so", "weft", []string{"-fvisibility=hidden"}),
		b.library(ctx, "libweftshmem.so", "openshmem", openshmem.Flags))
}

// library compiles the C half that is in a folder.
func (b builder) library(ctx context.Context, name, folder string, flags []string) error {
	sources, _ := filepath.Glob(filepath.Join(b.scratch, folder, "c/*.c"))
	// Its symbols are bound at once, so that a forked child never needs the loader's lock.
	return b.cc(ctx, slices.Concat([]string{
		"-std=gnu11", "-O2", "-fPIC", "-shared", "-pthread", "-Wl,-z,now,-z,nodelete,-soname," + name, defineInterface(),
		"-I" + filepath.Join(b.prefix, "include"), "-I" + filepath.Join(b.scratch, folder, "bridge"), "-I" + filepath.Join(b.scratch, "loader"),
		"-o", filepath.Join(b.prefix, "lib", name),
	}, flags, sources, []string{"-ldl"})...)
}

func (b builder) buildGo(ctx context.Context, source string) error {
	const name = "libweft-go.so"
	tags := "rdma"
	if b.cc(ctx, "-fsyntax-only", "-include", "infiniband/verbs.h", "-include", "infiniband/mlx5dv.h", "-x", "c", os.DevNull) != nil {
		tags = ""
		fmt.Fprintln(b.log, "weft: they will lack RDMA; for that, install the headers of libibverbs and delete that folder")
	}
	// Go writes a header beside the library, which nobody needs.
	defer os.Remove(filepath.Join(b.prefix, "lib", strings.TrimSuffix(name, "so")+"h"))
	// Stacks must not shrink, for the reason that gohalf/main.go gives.
	link := "-s -w -X main.digest=" + digest(files) + " -X runtime.godebugDefault=gcshrinkstackoff=1 -extldflags=-Wl,-soname," + name
	_, err := goTool(ctx, source, []string{"CGO_ENABLED=1", "CC=" + strings.Join(b.compiler, " ")},
		"build", "-buildmode=c-shared", "-buildvcs=false", "-trimpath", "-tags="+tags, "-ldflags="+link,
		"-o", filepath.Join(b.prefix, "lib", name), "./internal/clib/gohalf")
	return err
}

func (b builder) cc(ctx context.Context, args ...string) error {
	if out, err := exec.CommandContext(ctx, b.compiler[0], slices.Concat(b.compiler[1:], args)...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", b.compiler[0], err, out)
	}
	return nil
}

// write makes a new file rather than change an old one, which a running job may have mapped.
func write(path, contents string, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	_ = os.Remove(path) // Writing gives the error, if it matters.
	return os.WriteFile(path, []byte(contents), mode)
}
