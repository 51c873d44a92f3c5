package main

import (
	"os"
	"regexp"
	"slices"
	"testing"
)

func TestEveryConstantOfWaitingHasARow(t *testing.T) {
	source, err := os.ReadFile("../internal/sched/tuning/tuning.go")
	if err != nil {
		t.Fatal(err)
	}
	var defined, shown []string
	for _, m := range regexp.MustCompile(`(?m)^\t(\w+) = `).FindAllSubmatch(source, -1) {
		defined = append(defined, string(m[1]))
	}
	for _, c := range constants {
		shown = append(shown, c.name)
	}
	if !slices.Equal(defined, shown) || len(constantRows(nil)) != len(defined) {
		t.Errorf("package tuning has %v, and the sweep %v", defined, shown)
	}
}
