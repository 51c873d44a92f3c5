package rc_test

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var mutate = flag.Bool("rc.mutate", false, "check that the simulations notice a broken engine")

// TestMutations builds the engine with one rule broken at a time, and wants the
// simulations to fail for the reason that the rule exists.
func TestMutations(t *testing.T) {
	if !*mutate {
		t.Skip("needs -rc.mutate, since it compiles the package for each case")
	}
	for _, m := range []struct{ name, file, rule, broken, symptom string }{
		{"no pure grant", "window.go", "w.oweGrant, w.owePure = false, true", "w.oweGrant = false", "deadlock"},
		{"pure grant waits in line", "post.go", "case l.window.owePure:", "case l.window.owePure && l.pending.n == 0:", "deadlock"},
		{"window overdrawn", "window.go", "w.size == 0 || w.left() > 0", "true", "window"},
		{"no forced signal", "post.go", "needed || due || forced {", "_ = forced; needed || due {", "deadlock"},
		{"credits stranded", "post.go", "if f.credits <= f.lowCredits || f.credits == f.halfCredits {", "if false {", "strand"},
		{"read credits ignored", "post.go", "f.credits > 0 && f.readCredits > 0", "f.credits > 0", "read credits"},
		{"read credits kept", "failure.go", "f.readCredits += o.size()", "", "read_credits|deadlock|never reported"},
		{"completion credits ignored", "post.go", "f.credits > 0 && f.readCredits > 0", "f.readCredits > 0", "could fail at once"},
		{"pending queue overtaken", "post.go", "if l.pending.n == 0 && f.ready", "if f.ready", "order|wrong bytes"},
		{"no fence", "order.go", "o.flags |= Fenced", "", "wrong bytes|not in place"},
		{"no flush behind a fence", "order.go", "l.barrier || l.wrote && !l.ordered", "false", "not in place"},
		{"flush passes writes", "order.go", "o.kind == opFlush && l.unacked", "false && l.unacked", "not in place"},
		{"drain without a flush", "order.go", "case l.wrote && !l.visible:", "case false:", "not in place"},
		{"no circular comparison", "progress.go", "int16(l.posted.head.seq-seq) <= 0", "l.posted.head.seq <= seq", "asked for no completion"},
	} {
		t.Run(m.name, func(t *testing.T) {
			test := exec.Command("go", "test", "-vet=off", "-overlay", overlay(t, m.file, m.rule, m.broken), "-run", "^TestSimulations$", ".")
			out, err := test.CombinedOutput()
			failure := regexp.MustCompile(`-rc\.seed=\d+ .*(` + m.symptom + `).*`).Find(out)
			if err == nil || failure == nil {
				t.Fatalf("want a simulation to fail with %q; got %v:\n%s", m.symptom, err, out)
			}
			t.Logf("%s", failure)
		})
	}
}

// overlay returns a file that has the go command read file with rule replaced.
func overlay(t *testing.T, file, rule, broken string) string {
	source, err := os.ReadFile(file)
	must(t, err)
	if n := strings.Count(string(source), rule); n != 1 {
		t.Fatalf("%s has %q %d times; bring this case up to date", file, rule, n)
	}
	dir := t.TempDir()
	mutant, list := filepath.Join(dir, file), filepath.Join(dir, "overlay.json")
	must(t, os.WriteFile(mutant, []byte(strings.Replace(string(source), rule, broken, 1)), 0o600))
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {file: mutant}})
	must(t, err)
	must(t, os.WriteFile(list, replace, 0o600))
	return list
}
