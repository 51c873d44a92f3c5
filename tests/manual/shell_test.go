package manual

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
)

var runCommands = flag.Bool("commands", false, "run the manual's shell commands, which needs root and a C compiler")

func buildWeft(t *testing.T) (folder string) {
	t.Helper()
	folder = t.TempDir()
	if out, err := exec.Command("go", "build", "-C", root, "-o", folder, "./cmd/weft").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	return folder
}

var (
	// The other commands take another program's arguments, and are run by the test below.
	weftCommand = regexp.MustCompile(`(?m)\bweft ((?:perf|info|tune)\b[^#|>&\n]*)`)
	sourcePath  = regexp.MustCompile(`\s(?:\./)?((?:cmd|examples|tests|internal|scripts|\.ci)/[\w/.-]*\w)`)
)

func TestShellBlocksNameWhatExists(t *testing.T) {
	rig.NeedLinux(t)
	rig.NeedTool(t, "bash")
	weft := filepath.Join(buildWeft(t), "weft")
	for _, b := range blocks(t) {
		if b.language != "sh" {
			continue
		}
		checks := []*exec.Cmd{exec.Command("bash", "-n", "-c", b.text)}
		for _, m := range weftCommand.FindAllStringSubmatch(b.text, -1) {
			checks = append(checks, exec.Command(weft, append(strings.Fields(m[1]), "--help")...))
		}
		for _, check := range checks {
			if out, err := check.CombinedOutput(); err != nil {
				t.Errorf("%s: %q: %v\n%s", b.page, check.Args[1:], err, out)
			}
		}
		for _, m := range sourcePath.FindAllStringSubmatch(b.text, -1) {
			if _, err := os.Stat(filepath.Join(root, m[1])); err != nil {
				t.Errorf("%s: %v", b.page, err)
			}
		}
	}
}

// typed has the pages whose blocks are run, in order, with what a reader would have done first. The
// other pages' commands need hardware or take minutes, or have a step in .ci/steps that runs their like.
var typed = map[string]string{
	"docs/c.md":         "",
	"docs/calls.md":     "",
	"docs/command.md":   `weft() { command weft "$@" --duration 1ms; }`,
	"docs/openshmem.md": `mkdir mine; cp tests/openshmem/testdata/hello.c mine; cd mine; PATH=/opt/weft/bin:$PATH`,
	"docs/security.md":  "",
	"docs/shmem.md":     "",
}

// outOfReach matches the blocks of those pages that need a second host, Slurm, valgrind or the public repository.
var outOfReach = regexp.MustCompile(`--connect|\bsrun\b|valgrind|@latest`)

func TestShellBlocksRun(t *testing.T) {
	if !*runCommands {
		t.Skip(".ci/steps/manual runs this")
	}
	if runtime.NumCPU() < 2 {
		rig.Unavailable(t, "needs two cores")
	}
	path := "PATH=" + buildWeft(t) + ":" + os.Getenv("PATH")
	clone := t.TempDir()
	copyTree := exec.Command("sh", "-c", `git ls-files -z -co --exclude-standard | tar --null --ignore-failed-read -T - -cf - | tar -C "$0" -xf -`, clone)
	copyTree.Dir = root
	if out, err := copyTree.CombinedOutput(); err != nil {
		t.Fatalf("copying the tree: %v\n%s", err, out)
	}
	for page, before := range typed {
		t.Run(filepath.Base(page), func(t *testing.T) {
			var commands string
			for _, b := range blocks(t) {
				if b.page == page && b.language == "sh" && !outOfReach.MatchString(b.text) {
					commands += b.text
				}
			}
			if commands == "" {
				t.Fatal("the page has no commands")
			}
			script := strings.ReplaceAll(fmt.Sprintf("ip link set lo up\n%s\n%s", before, commands), "/opt/weft", t.TempDir())
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			// The namespaces give it ports of its own, and end the servers that it leaves.
			shell := exec.CommandContext(ctx, "unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-exo", "pipefail", "-c", script)
			shell.Dir, shell.Env = clone, append(os.Environ(), path)
			if out, err := shell.CombinedOutput(); err != nil {
				t.Errorf("%v\n%s", err, out)
			}
		})
	}
}
