package main

import (
	"bytes"
	"fmt"
	"strings"
)

// A fault is a mistake that the seeds must find. It is put back by replacing
// text in a file. In the new text, FAULT is true while this fault is being tried.
type fault struct{ name, file, old, new string }

func (f fault) apply(source []byte) ([]byte, error) {
	if n := bytes.Count(source, []byte(f.old)); n != 1 {
		return nil, fmt.Errorf("fault %q: %s has %q %d times; bring faults.go up to date", f.name, f.file, f.old, n)
	}
	text := strings.ReplaceAll(f.new, "FAULT", fmt.Sprintf("simworld.Faulty(%q)", f.name))
	return bytes.Replace(source, []byte(f.old), []byte(text), 1), nil
}

// bite tries each fault, on seeds that pass without it.
func (s simulator) bite(first, last int) error {
	var missed []string
	for _, f := range faults {
		if s.fault == f.name {
			continue
		}
		s.fault = f.name
		_, failed := s.search(first, last, 1)
		if len(failed) == 0 {
			missed = append(missed, f.name)
			continue
		}
		fmt.Printf("seed %5d finds: %s\n", failed[0], f.name)
	}
	if len(missed) > 0 {
		return fmt.Errorf("no seed finds: %s", strings.Join(missed, "; "))
	}
	return nil
}
