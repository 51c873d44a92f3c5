package tutorial

import (
	"bufio"
	"context"
	"crypto/rand"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
)

const (
	shownAddr = "127.0.0.1:7500"
	goRun     = "go run ./examples/tutorial/"
	secured   = "WEFT_SECRET_FILE=tutorial.secret WEFT_ENCRYPT=1 "
)

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// A reader types the page's commands, with a free port in place of the one that it shows.
type reader struct {
	t         *testing.T
	ctx       context.Context
	dir, addr string
	shown     map[string]string // It has the output that the page gives for each command.
	typed     map[string]bool
}

type process struct {
	*exec.Cmd
	command string
	out     *bufio.Reader
	printed string
}

func (r *reader) start(env, program string) *process {
	r.t.Helper()
	args := strings.Fields(strings.ReplaceAll(program, shownAddr, r.addr))
	p := &process{Cmd: exec.CommandContext(r.ctx, filepath.Join(r.dir, args[0]), args[1:]...), command: env + goRun + program}
	p.Dir, p.Env = r.dir, append(os.Environ(), strings.Fields(env)...)
	out, err := p.StdoutPipe()
	p.Stderr = p.Stdout
	if args[0] == "server" {
		p.Stderr = r.t.Output() // Its warnings have the time in them.
	}
	if err == nil {
		err = p.Start()
	}
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = p.Wait() }) // The end of the context has killed it, if it still ran.
	p.out = bufio.NewReader(out)
	return p
}

func (r *reader) awaitLine(p *process) string {
	r.t.Helper()
	line, err := p.out.ReadString('\n')
	p.printed += line
	if err != nil {
		r.t.Fatalf("%s ended after %q", p.command, p.printed)
	}
	return strings.TrimSpace(line)
}

// finish waits for p, and compares what it has printed with the page.
func (r *reader) finish(p *process, status int) {
	r.t.Helper()
	rest, _ := io.ReadAll(p.out) // What an error cuts short differs from the page.
	_ = p.Wait()                 // The status says how it ended.
	got, want := strings.ReplaceAll(p.printed+string(rest), r.addr, shownAddr), r.shown[p.command]
	if got != want || p.ProcessState.ExitCode() != status {
		r.t.Errorf("%s ended with %v and printed\n%s\nThe page shows\n%s", p.command, p.ProcessState, got, want)
	}
	r.typed[p.command] = true
}

func (r *reader) serve(env string) *process {
	r.t.Helper()
	p := r.start(env, "server "+shownAddr)
	r.addr = strings.TrimPrefix(r.awaitLine(p), "listening at ")
	return p
}

func (r *reader) interrupt(p *process) {
	r.t.Helper()
	if err := p.Process.Signal(os.Interrupt); err != nil {
		r.t.Fatal(err)
	}
	r.finish(p, 0)
}

func TestProgramsPrintWhatThePageShows(t *testing.T) {
	rig.NeedLinux(t)
	dir := t.TempDir()
	if out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", dir, "./...").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	if err := os.WriteFile(filepath.Join(dir, "tutorial.secret"), []byte(rand.Text()+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	r := &reader{t: t, ctx: ctx, dir: dir, addr: "127.0.0.1:0", shown: map[string]string{}, typed: map[string]bool{}}
	for _, m := range regexp.MustCompile("(?m)^\\$ (.*go run .*)\n((?:[^$`].*\n)*)").FindAllStringSubmatch(read(t, "../../docs/tutorial.md"), -1) {
		r.shown[m[1]] = m[2]
	}

	server := r.serve("")
	for _, program := range []string{"call " + shownAddr + " hello", "many " + shownAddr, "pages " + shownAddr} {
		r.finish(r.start("", program), 0)
	}

	steady := r.start("", "steady "+shownAddr)
	r.awaitLine(steady)
	r.interrupt(server)
	server = r.serve("")
	r.awaitLine(steady)
	r.interrupt(steady)
	r.interrupt(server)

	server = r.serve(secured)
	r.finish(r.start(secured+"WEFT_TRANSPORTS=tcp ", "call "+shownAddr+" hello"), 0)
	r.finish(r.start("", "call "+shownAddr+" stranger"), 1)
	r.interrupt(server)

	for command := range r.shown {
		if !r.typed[command] {
			t.Errorf("the page has a command that this test does not run: %s", command)
		}
	}
}
