//go:build openshmem && linux

package openshmem_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestEveryDeclaredRoutineIsExported(t *testing.T) {
	var exported []string
	for line := range strings.Lines(succeed(t, "nm", "-D", "--defined-only", "-j", filepath.Join(prefix, "lib/libweftshmem.so"))) {
		exported = append(exported, strings.TrimSpace(line))
	}
	// The compiler lists the declarations, however the headers write them.
	succeed(t, tool("oshcc"), "-std=c99", "-fsyntax-only", "-aux-info", "declared", "-x", "c", filepath.Join(prefix, "include/pshmem.h"))
	text, err := os.ReadFile(filepath.Join(scratch, "declared"))
	if err != nil {
		t.Fatal(err)
	}
	declared := map[string]bool{}
	for _, match := range regexp.MustCompile(`shmem\.h:.*?(\w+) \(`).FindAllStringSubmatch(string(text), -1) {
		declared[match[1]] = true
	}
	if len(declared) < 2*1800 {
		t.Errorf("the headers declare only %d routines", len(declared))
	}
	for name := range declared {
		if !slices.Contains(exported, name) {
			t.Errorf("%s is not exported", name)
		}
		if !declared["p"+name] && !declared[name[1:]] {
			t.Errorf("%s has no profiling name", name)
		}
	}
	for _, name := range exported {
		if !declared[name] && !slices.Contains([]string{"signal", "sigaction", "__sysv_signal"}, name) {
			t.Errorf("%s is exported, but not declared", name)
		}
	}
}

func TestInstalledWrappers(t *testing.T) {
	succeed(t, tool("oshcc"), "-Werror", "-c", source("hello.c"))
	succeed(t, tool("oshcc"), "hello.o", "-o", "linked")
	contains(t, succeed(t, tool("oshrun"), "-np", "2", "./linked"), "PE 1 of 2 heard from PE 0")
	succeed(t, tool("oshc++"), source("objects.cpp"), "-o", "objects")
	shm.pass(t, "./objects")
	contains(t, succeed(t, tool("oshcc"), "--showme", "-O2"), "-lweftshmem")

	// Flags that pass through a shell's substitution cannot hold spaces.
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(prefix, link); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PKG_CONFIG_PATH", filepath.Join(link, "lib/pkgconfig"))
	succeed(t, "sh", "-c", `cc "$0" -o configured $(pkg-config --cflags --libs weft-shmem)`, source("hello.c"))
	contains(t, succeed(t, "./configured"), "PE 0 of 1")
}

func TestBadCommandLines(t *testing.T) {
	for _, c := range []struct {
		status int
		want   string
		args   []string
	}{
		{2, "no files to compile", []string{weft, "cc"}},
		{2, "--install takes one folder", []string{weft, "cc", "--install"}},
		{1, "not a directory", []string{weft, "cc", "--install", weft}},
		{1, "missing.c", []string{weft, "cc", "missing.c"}},
		{1, "need a C compiler", []string{"env", "OSHMEM_CC=no-such-compiler", "XDG_CACHE_HOME=" + t.TempDir(), weft, "cc", "a.c"}},
		{2, "-np is missing", []string{tool("oshrun"), "true"}},
		{2, "no option --host", []string{tool("oshrun"), "-np", "2", "--host", "a", "true"}},
	} {
		out, status := run(c.args...)
		if contains(t, out, c.want); status != c.status {
			t.Errorf("%q: status %d, want %d", c.args, status, c.status)
		}
	}
}
