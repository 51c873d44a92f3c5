//go:build openshmem && linux

// These tests build the OpenSHMEM library and run C programs with it. That takes a
// while, so they have a tag: go test -tags openshmem ./tests/openshmem
package openshmem_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// scratch holds the command, an installation of the library, and the programs. It is outside the checkout.
var scratch, weft, prefix string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "openshmem"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(scratch)
	weft, prefix = filepath.Join(scratch, "weft"), filepath.Join(scratch, "moved prefix")
	build := exec.Command("go", "build", "-o", weft, "../../cmd/weft")
	build.Env = append(os.Environ(), "CGO_ENABLED=0") // as the command is released
	if out, err := build.CombinedOutput(); err != nil {
		log.Panicf("go build: %v\n%s", err, out)
	}
	// This runs in the checkout, where a command that was built with -trimpath finds its source.
	if out, err := exec.Command(weft, "cc", "--install", filepath.Join(scratch, "prefix")).CombinedOutput(); err != nil {
		log.Panicf("weft cc --install: %v\n%s", err, out)
	}
	if err := os.Rename(filepath.Join(scratch, "prefix"), prefix); err != nil {
		log.Panic(err)
	}
	m.Run()
}

// run returns a command's output and its exit status.
func run(args ...string) (string, int) {
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir = scratch
	out, err := cmd.CombinedOutput()
	if status := cmd.ProcessState.ExitCode(); status >= 0 {
		return string(out), status
	}
	return fmt.Sprintf("%s%v", out, err), -1
}

func succeed(t *testing.T, args ...string) string {
	t.Helper()
	out, status := run(args...)
	if status != 0 {
		t.Fatalf("%q: status %d\n%s", args, status, out)
	}
	return out
}

func tool(name string) string { return filepath.Join(prefix, "bin", name) }

func source(name string) string {
	path, _ := filepath.Abs(filepath.Join("testdata", name))
	return path
}

var programs sync.Map // paths, by source and flags

// compile builds a file of testdata with weft cc, once.
func compile(t *testing.T, name string, flags ...string) string {
	t.Helper()
	path := filepath.Join(scratch, strings.ReplaceAll(name, ".", "-")+strings.Join(flags, ""))
	if _, built := programs.LoadOrStore(path, true); !built {
		succeed(t, append([]string{weft, "cc", "-Wall", "-Wextra", "-Werror", "-o", path, source(name)}, flags...)...)
	}
	return path
}

// A layout says how the PEs of a job reach each other.
type layout struct {
	name  string
	pes   int
	setup string // a shell command that each PE runs first
}

var (
	shm   = layout{"shm", 4, "export WEFT_TRANSPORTS=shm"}
	tcp   = layout{"tcp", 4, "export WEFT_TRANSPORTS=tcp"}
	mixed = layout{"mixed", 5, "[ $PMI_RANK != 2 ] || export WEFT_TRANSPORTS=tcp"}
)

func (l layout) command(program ...string) []string {
	return append([]string{tool("oshrun"), "-np", strconv.Itoa(l.pes), "sh", "-c", l.setup + `; exec "$@"`, "sh"}, program...)
}

// pass wants every PE to say that it has passed, and nothing else to be printed.
func (l layout) pass(t *testing.T, program ...string) {
	t.Helper()
	out := succeed(t, l.command(program...)...)
	l.fromEach(t, out, "PE %d passed\n")
	if strings.Count(out, "\n") != l.pes {
		t.Errorf("more was printed:\n%s", out)
	}
}

func (l layout) fromEach(t *testing.T, out, format string) {
	t.Helper()
	for pe := range l.pes {
		contains(t, out, fmt.Sprintf(format, pe))
	}
}

func contains(t *testing.T, out, want string) {
	t.Helper()
	if !strings.Contains(out, want) {
		t.Errorf("no %q in:\n%s", want, out)
	}
}
