package report

import (
	"encoding/xml"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestUnits(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{Nanos(0), "0 ns"},
		{Nanos(67.04), "67.0 ns"},
		{Nanos(999.4), "999 ns"},
		{Nanos(999.6), "1.00 µs"},
		{Nanos(2.5e12), "2500 s"},
		{Rate(21e6), "21.0 M/s"},
		{Bandwidth(8.1e9), "8.10 GB/s"},
		{Bytes(96 << 10), "96.0 KiB"},
		{Share(0.005), "0.500%"},
		{Number(9.996), "10.0"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}

// wantLabels checks that a file is an SVG that shows each of the labels.
func wantLabels(t *testing.T, path string, labels ...string) {
	t.Helper()
	b, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var svg struct {
		XMLName xml.Name `xml:"svg"`
		Texts   []string `xml:"g>text"`
	}
	if err := xml.Unmarshal(b, &svg); err != nil {
		t.Fatal(err)
	}
	for _, label := range labels {
		if !slices.Contains(svg.Texts, label) {
			t.Errorf("the plot lacks %q; it has %q", label, svg.Texts)
		}
	}
}

func TestCharts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "plot.svg")
	many, single := &Chart{Title: "Many", Format: Nanos}, &Chart{Title: "Single", Format: Bandwidth}
	many.Add("a", 0, 50)
	if err := SaveCharts(path, many, single); !errors.Is(err, errNothingToPlot) {
		t.Fatalf("charts without a point gave %v", err)
	}
	many.Add("a", 1<<20, 9e4)
	many.Add("a", 8, 100)
	many.Add("b", 8, 3000)
	single.Add("c", 1024, 1e9)
	if err := SaveCharts(path, many, single); err != nil {
		t.Fatal(err)
	}
	wantLabels(t, path, "Many", "a", "b", "8B", "100 ns", "100 µs", "Single", "c", "1KiB", "1 GB/s")
}

func TestRatios(t *testing.T) {
	path := filepath.Join(t.TempDir(), "plot.svg")
	err := SaveRatios(path, "Title", []Ratio{{"wins", 2, 3, 4, 2}, {"loses", 0.4, 0.5, 0.7, 1.1}})
	if err != nil {
		t.Fatal(err)
	}
	wantLabels(t, path, "Title", "wins", "loses", "1×", "median", "median, short of target", "target")
}
