//go:build linux

package clib

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
)

// Users' builds do not stop at warnings, since a later compiler may have new ones.
func TestLibraryCompilesWithoutWarnings(t *testing.T) {
	b := builder{prefix: t.TempDir(), scratch: t.TempDir(), compiler: []string{rig.NeedTool(t, "cc"), "-fsyntax-only", "-Wall", "-Wextra", "-Werror"}}
	if err := b.writeFiles(); err != nil {
		t.Fatal(err)
	}
	if err := b.buildC(t.Context()); err != nil {
		t.Fatal(err)
	}
	header, _ := os.ReadFile(filepath.Join(b.prefix, "include/shmem.h"))
	if !strings.HasPrefix(string(header), "/* Generated") {
		t.Error("the header is not marked as generated")
	}
}
