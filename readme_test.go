package weft_test

import (
	"bufio"
	"cmp"
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestREADMEProgram(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	if err != nil {
		t.Fatal(err)
	}
	_, source, _ := strings.Cut(strings.ReplaceAll(string(readme), "\r\n", "\n"), "```go\n")
	source, _, _ = strings.Cut(source, "```")
	dir := t.TempDir()
	file, program := filepath.Join(dir, "main.go"), filepath.Join(dir, "hello.exe")
	if err := os.WriteFile(file, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command("go", "build", "-o", program, file).CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	server := exec.CommandContext(ctx, program)
	server.Stderr = os.Stderr
	stdout, err := server.StdoutPipe()
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	addr, _ := bufio.NewReader(stdout).ReadString('\n') // the client reports an empty one
	want := "hello, weft over tcp\n"
	if runtime.GOOS == "linux" {
		want = "hello, weft over shm\n"
	}
	if out, err := exec.CommandContext(ctx, program, strings.TrimSpace(addr)).CombinedOutput(); err != nil || string(out) != want {
		t.Errorf("the client printed %q and ended with %v; want %q", out, err, want)
		cancel()
	}
	if err := server.Wait(); err != nil {
		t.Errorf("the server: %v", err)
	}
}

var update = flag.Bool("update", false, "copy the ratios of docs/performance.md to the README")

func TestREADMEFiguresAreThoseOfThePerformancePage(t *testing.T) {
	_, speed, _ := strings.Cut(prose(t, "README.md"), "## Speed")
	speed, _, _ = strings.Cut(speed, "\n## ")
	const headLines = 2
	rows := regexp.MustCompile("\\| (\\**)([\\d.]+)\\** \\| `(\\S+)` \\|").FindAllStringSubmatch(speed, -1)
	if len(rows) == 0 || len(rows) != strings.Count(speed, "\n|")-headLines {
		t.Fatalf("only %d rows of the table end with a ratio and a name:%s", len(rows), speed)
	}
	page := prose(t, "docs/performance.md")
	for _, row := range rows {
		bold, ratio, name := row[1] != "", row[2], row[3]
		// The ratio follows the name, the two figures and the peer's name.
		measured := regexp.MustCompile(`(?m)^\| ` + regexp.QuoteMeta(name) + ` (?:[^|\n]*\|){4} *([\d.]+) `).FindStringSubmatch(page)
		switch {
		case measured == nil:
			t.Errorf("docs/performance.md has no row %s", name)
		case *update:
			setRatio(t, row[0], name, measured[1])
		case measured[1] != ratio:
			t.Errorf("%s is %s in the README, and %s in docs/performance.md; -update copies it", name, ratio, measured[1])
		case bold != strings.HasPrefix(ratio, "0."):
			t.Errorf("%s is %s: losses, and only they, must be bold", name, ratio)
		}
	}
}

// setRatio replaces the last two cells of a row in the README.
func setRatio(t *testing.T, cells, name, ratio string) {
	t.Helper()
	if strings.HasPrefix(ratio, "0.") {
		ratio = "**" + ratio + "**"
	}
	text, err := os.ReadFile("README.md")
	if err == nil {
		err = os.WriteFile("README.md", []byte(strings.Replace(string(text), cells, "| "+ratio+" | `"+name+"` |", 1)), 0o666)
	}
	if err != nil {
		t.Fatal(err)
	}
}

var (
	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

// prose returns a page without its blocks of code.
func prose(t *testing.T, page string) string {
	t.Helper()
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	return codeBlock.ReplaceAllString(string(text), "")
}

// hasAnchor reports whether a heading of the page gets that name on GitHub.
func hasAnchor(t *testing.T, page, anchor string) bool {
	t.Helper()
	return slices.ContainsFunc(heading.FindAllStringSubmatch(prose(t, page), -1), func(m []string) bool {
		return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-") == anchor
	})
}

func glob(t *testing.T, pattern string) []string {
	t.Helper()
	names, err := filepath.Glob(pattern)
	if err != nil || len(names) == 0 {
		t.Fatalf("nothing matches %s: %v", pattern, err)
	}
	return names
}

func TestDocsHaveNoBrokenLinks(t *testing.T) {
	for _, page := range slices.Concat(glob(t, "*.md"), glob(t, "docs/*.md"), glob(t, "bench/*.md")) {
		for _, m := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(prose(t, page), ""), -1) {
			if strings.Contains(m[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(m[1], "#")
			target := filepath.Join(filepath.Dir(page), cmp.Or(file, filepath.Base(page)))
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !hasAnchor(t, target, anchor) {
				t.Errorf("%s: %s has no heading #%s", page, target, anchor)
			}
		}
	}
}

func TestDocsAreAllInTheIndex(t *testing.T) {
	index := prose(t, "docs/README.md")
	for _, page := range glob(t, "docs/*.md") {
		if name := filepath.Base(page); name != "README.md" && !strings.Contains(index, "]("+name+")") {
			t.Errorf("docs/README.md does not list %s", name)
		}
	}
}
