package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
)

// writeJSON prints v, which is any value that encoding/json takes.
func writeJSON(w io.Writer, v any) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}

// A progress is one line of a terminal that says what is going on. It is silent
// if it or the standard output goes anywhere else.
type progress struct {
	terminal io.Writer // nil: silent
	width    int       // of the text on show
}

func newProgress(w io.Writer) *progress {
	if !isTerminal(w) || !isTerminal(os.Stdout) {
		return &progress{}
	}
	return &progress{terminal: w}
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := f.Stat()
	if err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return false
	}
	null, err := os.Stat(os.DevNull)
	return err != nil || !os.SameFile(info, null)
}

// Show replaces the line.
func (p *progress) Show(format string, args ...any) {
	if p.terminal != nil {
		p.Clear()
		p.width, _ = fmt.Fprintf(p.terminal, format, args...)
	}
}

// Clear blanks the line, using no escape sequence that a terminal might lack.
func (p *progress) Clear() {
	if p.width > 0 {
		fmt.Fprintf(p.terminal, "\r%*s\r", p.width, "")
		p.width = 0
	}
}
