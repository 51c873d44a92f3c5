package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

// asCommand makes the test binary act as the weft command.
const asCommand = "WEFTTEST_COMMAND"

func TestMain(m *testing.M) {
	child.Main()
	if os.Getenv(asCommand) != "" {
		main()
	}
	rig.Main(m)
}

// A buffer collects a process's output, and may be read meanwhile.
type buffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
}

type outcome struct {
	stdout, stderr string
	code           int
}

// A running is the command in a process of its own.
type running struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr buffer
}

// newWeft prepares the command, without the user's settings.
func newWeft(t *testing.T, env []string, args ...string) *running {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	r := &running{Cmd: exec.CommandContext(t.Context(), self, args...), t: t}
	for _, entry := range os.Environ() {
		if !strings.HasPrefix(entry, "WEFT_") {
			r.Env = append(r.Env, entry)
		}
	}
	r.Env = append(r.Env, asCommand+"=1", "GORACE=atexit_sleep_ms=0 halt_on_error=1", "WEFT_PROFILE="+filepath.Join(t.TempDir(), "profile.json"))
	r.Env = append(r.Env, env...)
	r.Stdout, r.Stderr = &r.stdout, &r.stderr
	return r
}

func (r *running) start() *running {
	r.t.Helper()
	if err := r.Start(); err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { r.wait() })
	return r
}

func startWeft(t *testing.T, env []string, args ...string) *running {
	t.Helper()
	return newWeft(t, env, args...).start()
}

// wait returns once the command and every process that shares its output have ended.
func (r *running) wait() outcome {
	_ = r.Wait() // The exit code says how it went.
	return outcome{r.stdout.String(), r.stderr.String(), r.ProcessState.ExitCode()}
}

// await waits for the standard output to match, and returns the match's groups.
func (r *running) await(pattern string) (groups []string) {
	r.t.Helper()
	re := regexp.MustCompile(pattern)
	if !rig.Eventually(time.Minute, func() bool { groups = re.FindStringSubmatch(r.stdout.String()); return groups != nil }) {
		r.t.Fatalf("no %s in the output:\n%s%s", pattern, &r.stdout, &r.stderr)
	}
	return groups
}

func weftCommand(t *testing.T, env []string, args ...string) outcome {
	t.Helper()
	return startWeft(t, env, args...).wait()
}

// succeed returns the output of a command that must end well and warn of nothing.
func succeed(t *testing.T, env []string, args ...string) string {
	t.Helper()
	r := weftCommand(t, env, args...)
	if r.code != 0 || r.stderr != "" {
		t.Fatalf("weft %q: exit status %d\n%s%s", args, r.code, r.stdout, r.stderr)
	}
	return r.stdout
}

func wantMatches(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("no %s in:\n%s", pattern, text)
		}
	}
}

func TestVersion(t *testing.T) {
	wantMatches(t, succeed(t, nil, "--version"), `^weft \S+ \(go.* \w+/\w+\)$`)
}

func TestEveryCommandHasHelpWithExamples(t *testing.T) {
	overview := succeed(t, nil)
	for _, cmd := range newRootCommand().Commands() {
		wantMatches(t, overview, `^  `+cmd.Name()+` +\w`)
		wantMatches(t, succeed(t, nil, cmd.Name(), "--help"), `^Examples:\n.*weft `+cmd.Name())
	}
}

func TestCompletion(t *testing.T) {
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		wantMatches(t, succeed(t, nil, "completion", shell), `__complete`)
	}
	wantMatches(t, weftCommand(t, nil, "__complete", "perf", "").stdout, `^fetch-add\t`)
	wantMatches(t, weftCommand(t, nil, "__complete", "info", "--layout", "").stdout, `^strided$`)
}

func TestMistakesAreExplained(t *testing.T) {
	for line, want := range map[string]string{
		"pref":                               `unknown command "pref"(?s).*perf`,
		"info extra":                         `"extra"`,
		"info --layout round":                `--layout.*"round" is not one of contiguous, vector, strided`,
		"perf --sise 8":                      `unknown flag: --sise`,
		"perf latent":                        `"latent" is not a test; want one of latency,`,
		"perf --size 8,12q":                  `--size.*"12q" is not a size; want .*64KiB`,
		"perf --size ,":                      `--size.*empty`,
		"perf --size 9GiB":                   `at most 8GiB`,
		"perf --duration 5":                  `--duration.*"5" is not a duration`,
		"perf --duration 0s":                 `--duration.*above zero`,
		"perf --transport udp":               `--transport.*"udp" is not one of shm, tcp`,
		"perf --protocol pigeon":             `--protocol.*"pigeon" is not one of .*short`,
		"perf --memory heap,shared":          `--memory.*just one`,
		"perf --goroutines 0":                `--goroutines`,
		"perf --cpus one":                    `--cpus.*"one" is not a core`,
		"perf --cpus 0,1,2":                  `--cpus.*one or two`,
		"perf --connect=":                    `--connect is empty`,
		"perf --plot x.png":                  `--plot.*\.svg`,
		"perf --plot missing/x.svg":          `--plot.*no directory missing`,
		"perf idle --plot x.svg":             `--plot needs`,
		"perf rate --listen 127.0.0.1:0":     `--listen takes no test`,
		"perf --listen 127.0.0.1:0 --size 8": `--listen takes no --size`,
	} {
		r := weftCommand(t, nil, strings.Fields(line)...)
		if r.code != 2 || r.stdout != "" {
			t.Errorf("weft %s: exit status %d and output %q, want 2 and none", line, r.code, r.stdout)
		}
		wantMatches(t, r.stderr, `^weft: .*`+want, `^Run "weft.* --help"`)
	}
}

func TestBadVariableFails(t *testing.T) {
	for _, command := range []string{"info", "perf"} {
		r := weftCommand(t, []string{"WEFT_MAX_BUFFERED=lots"}, command)
		if r.code != 1 {
			t.Errorf("weft %s: exit status %d, want 1", command, r.code)
		}
		wantMatches(t, r.stderr, `^weft: .*WEFT_MAX_BUFFERED: "lots" is not a size`)
	}
}
