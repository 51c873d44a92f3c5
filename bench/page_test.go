package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestPageHasPlotsThenTablesAndKeepsItsProse(t *testing.T) {
	dir := t.TempDir()
	page, saved := filepath.Join(dir, "page.md"), filepath.Join(dir, "run.json")
	rec := record{Host: "host", Pairs: 1, Rows: []result{
		{Name: "new", Group: "group", Peer: "peer", Unit: rate, Target: 3, Curve: "shm latency", Size: 8, Pairs: []pair{{6, 3, near}}},
		{Name: "broken", Group: "group", Unit: rate, Curve: "shm latency", Size: 9, Error: "why"},
		{Name: "tcp/" + shownCalls[0].row, Group: "group", Peer: "plain", Unit: nanos, Target: 1, Pairs: []pair{{7, 21, near}}},
	}}
	if err := errors.Join(rec.save(saved), os.WriteFile(page, []byte("before\n"+figuresMark+"outdated\n"+endMark+"after\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if _, err := bench(t, "-load", saved, "-page", page); err != nil {
			t.Fatal(err)
		}
	}
	text, _ := os.ReadFile(page)
	wantText(t, string(text), `(?s)^before\n<!--[^\n]*\n\nhost.*\(sizes.svg\).*\(calls.svg\).*`+
		`\| new \| 6.00 /s \| 3.00 /s \| peer \| 2.00 \| \| 2.00 \| \|\n\| broken \| FAILED.*\|\n\n<!--[^\n]*\nafter\n$`)
	for _, word := range []string{"outdated", "Target", " met", "missed"} {
		if strings.Contains(string(text), word) {
			t.Errorf("the page has %q:\n%s", word, text)
		}
	}
	for name, want := range map[string]string{"sizes.svg": "shm latency", "calls.svg": "(?s)a net.Conn for each caller.*21.0 ns"} {
		svg, _ := os.ReadFile(filepath.Join(dir, name))
		wantText(t, string(svg), want)
	}
	if _, err := bench(t, "-load", saved, "-page", saved); err == nil {
		t.Error("a file without the mark was accepted")
	}
}

func TestPageDrawsRowsThatExist(t *testing.T) {
	rows := allRows(nil)
	for _, shown := range shownCalls {
		for _, name := range []string{"shm/" + shown.row, "tcp/" + shown.row, "tcp/" + shown.row + "/beside-grpc"} {
			if !slices.ContainsFunc(rows, func(r row) bool { return r.name == name }) {
				t.Errorf("there is no row %s", name)
			}
		}
	}
}
