package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// figuresMark starts the part of a page that -page replaces, which runs to its end.
const figuresMark = "<!-- Everything from here on is written by \"go run . -page\" in bench. -->\n"

// pageProse returns what stays of a page.
func pageProse(path string) (string, error) {
	old, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	prose, _, ok := strings.Cut(string(old), figuresMark)
	if !ok {
		return "", fmt.Errorf("%s has no place for figures; end it with the line %s", path, figuresMark)
	}
	return prose, nil
}

var padding = regexp.MustCompile(`( ) +|(---)-+`)

// writePage replaces the tables of a page, and the plot beside it.
func (rec record) writePage(path string) error {
	prose, err := pageProse(path)
	if err != nil {
		return err
	}
	var tables strings.Builder
	rec.print(&tables)
	text := prose + figuresMark + "\n" + padding.ReplaceAllString(tables.String(), "$1$2")
	if slices.ContainsFunc(rec.Rows, func(r result) bool { return r.Curve != "" && r.Error == "" }) {
		if err := rec.plotCurves(filepath.Join(filepath.Dir(path), "sizes.svg")); err != nil {
			return err
		}
		text += "\n### Messages by size\n\n![The rows for messages, drawn against size](sizes.svg)\n"
	}
	return os.WriteFile(path, []byte(text), 0o666)
}
