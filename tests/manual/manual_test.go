// Package manual checks the blocks of code in the README and in docs.
//
//   - A block of Go, C, C++ or Python is an excerpt of a file that CI compiles or runs.
//   - A block for the shell parses, and names only commands, flags and paths that exist.
//     With -commands, those that need no more than this host are run.
//   - The tutorial's console blocks are typed by the tests beside its programs.
//   - A block without a language is output, or a layout.
package manual

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../.."

type block struct{ page, language, text string }

var fenced = regexp.MustCompile("(?ms)^ *```(\\S*)\n(.*?)^ *```")

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, name))
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func blocks(t *testing.T) (all []block) {
	t.Helper()
	pages, _ := fs.Glob(os.DirFS(root), "docs/*.md") // The pattern is valid.
	for _, page := range append(pages, "README.md") {
		for _, m := range fenced.FindAllStringSubmatch(read(t, page), -1) {
			all = append(all, block{page, m[1], m[2]})
		}
	}
	if len(pages) == 0 || len(all) == 0 {
		t.Fatal("found no blocks in the manual")
	}
	return all
}

// A language's pattern matches a string, which it captures, or else a comment or white space.
type language struct {
	extensions []string
	filler     *regexp.Regexp
}

const quoted = `("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')`

var (
	likeC     = regexp.MustCompile(quoted + `|//.*|(?s:/\*.*?\*/)|\s+`)
	languages = map[string]language{
		"go":     {[]string{".go"}, likeC},
		"c":      {[]string{".c"}, likeC},
		"cpp":    {[]string{".cpp", ".cc"}, likeC},
		"python": {[]string{".py"}, regexp.MustCompile(quoted + `|#.*|\s+`)},
	}
)

func (l language) bare(code string) string { return l.filler.ReplaceAllString(code, "$1") }

// sources returns the repository's files in a language, less the library's own, from which no page quotes.
func (l language) sources(t *testing.T) (bare []string) {
	t.Helper()
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if name == "internal" || name == "bench" || name != "." && strings.HasPrefix(entry.Name(), ".") && entry.IsDir() {
			return fs.SkipDir
		}
		if err == nil && slices.Contains(l.extensions, filepath.Ext(name)) {
			bare = append(bare, l.bare(read(t, name)))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return bare
}

func TestSnippetsAreExcerpts(t *testing.T) {
	sources := map[string][]string{}
	for _, b := range blocks(t) {
		l, isCode := languages[b.language]
		switch {
		case isCode:
			if sources[b.language] == nil {
				sources[b.language] = l.sources(t)
			}
			snippet := l.bare(b.text)
			if !slices.ContainsFunc(sources[b.language], func(source string) bool { return strings.Contains(source, snippet) }) {
				t.Errorf("%s: no example or test has this snippet:\n%s", b.page, b.text)
			}
		case b.language == "console" && b.page == "docs/tutorial.md":
		case b.language == "yaml" && b.page == "docs/deployment.md": // python/tests/test_manual.py parses it.
		case b.language != "" && b.language != "sh":
			t.Errorf("%s: nothing checks this block of %s:\n%s", b.page, b.language, b.text)
		}
	}
}
