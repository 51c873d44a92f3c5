package choose

import (
	"bytes"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/mem/layout"
)

const goldenCPU = "linux/amd64, Example CPU"

// golden returns a version 1 file, which every later release must still read.
func golden(t testing.TB) ([]byte, *Profile) {
	data, err := os.ReadFile("testdata/profile-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	p, err := parseProfile(data, goldenCPU)
	if err != nil {
		t.Fatal(err)
	}
	return bytes.ReplaceAll(data, []byte("\r"), nil), p
}

func TestVersion1IsWrittenAsItWas(t *testing.T) {
	want, p := golden(t)
	if got, err := p.encode(); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%v\n%s", err, got)
	}
}

func TestAdjust(t *testing.T) {
	_, p := golden(t)
	estimate := Line{7, 10, 9000, 1, 1}
	key := func(op Operation, f Flags, c layout.Class, local, remote Memory) Key {
		return NewKey(op, f, c, 1, local, remote, false)
	}
	send := []Line{{7, 10, 1000, 500, 0}, {7, 1001, 2000, -500, 1}, {7, 2001, 4000, 1000, 0.25}, {7, 4001, 9000, 0, 0.5}}
	for k, want := range map[Key][]Line{
		key(Send, 0, layout.Contiguous, Heap, Heap):         send,
		key(Active, 0, layout.Contiguous, Heap, Heap):       send,
		key(Put, More, layout.Contiguous, Heap, Registered): {{7, 10, 9000, 0, 12.5 / 8}},
		key(Put, More, layout.Contiguous, Heap, Shared):     {estimate},
		key(Send, More, layout.Contiguous, Heap, Heap):      {estimate},
		key(Send, Sync, layout.Contiguous, Heap, Heap):      {estimate},
		key(Send, 0, layout.Regular, Heap, Heap):            {estimate},
		key(Send, 0, layout.Contiguous, Shared, Heap):       {estimate},
	} {
		if got := p.Adjust("shm", "rendezvous", k, estimate); !slices.Equal(got, want) {
			t.Errorf("%v: got %v, want %v", k, got, want)
		}
	}
	for _, got := range [][]Line{
		p.Adjust("tcp", "rendezvous", 0, estimate),
		p.Adjust("shm", "short", 0, estimate),
		(*Profile)(nil).Adjust("shm", "rendezvous", 0, estimate),
	} {
		if !slices.Equal(got, []Line{estimate}) {
			t.Errorf("an unmeasured case got %v", got)
		}
	}
}

func load(path string) (*Profile, string) {
	var out bytes.Buffer
	p := LoadProfile(path, slog.New(slog.NewTextHandler(&out, nil)))
	return p, out.String()
}

func TestSaveReplacesWhatLoadReads(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	path := filepath.Join(dir, "profile.json")
	for _, absent := range []string{"", path} {
		if p, logged := load(absent); p != nil || logged != "" {
			t.Fatalf("no file gave %v and %q", p, logged)
		}
	}
	_, old := golden(t)
	for n := range len(old.Curves) + 1 {
		want := NewProfile()
		want.Curves = old.Curves[:n]
		if err := want.Save(path); err != nil {
			t.Fatal(err)
		}
		if got, logged := load(path); !reflect.DeepEqual(got, want) || strings.Contains(logged, "built-in") {
			t.Fatalf("loaded %v and logged %q, want %v", got, logged, want)
		}
	}
	bad := NewProfile()
	bad.Curves = []Curve{{Sizes: []int{1}, Nanoseconds: []float64{math.NaN()}}}
	if bad.Save(path) == nil || NewProfile().Save(dir) == nil {
		t.Error("saved a bad profile, or over a directory")
	}
	files, _ := os.ReadDir(dir)
	if p, _ := load(path); p == nil || len(p.Curves) != len(old.Curves) || len(files) != 1 {
		t.Errorf("failed saves left %v and the profile %v", files, p)
	}
}

func TestRefusedProfileWarnsOnce(t *testing.T) {
	data, _ := golden(t)
	edit := func(from, to string) string { return strings.Replace(string(data), from, to, 1) }
	for _, c := range []struct{ content, want string }{
		{string(data), "another CPU"},
		{`{"version": 2, "curves": "elsewhere"}`, "newer"},
		{"", "damaged"},
		{"null", "damaged"},
		{string(data[:len(data)/2]), "damaged"},
		{edit("12.5", "-1"), "damaged"},
		{edit("12.5", "1, 2"), "damaged"},
		{edit("1000", "3000"), "damaged"},
		{string(data) + strings.Repeat(" ", maxProfileSize), "damaged"},
	} {
		path := filepath.Join(t.TempDir(), "profile.json")
		if err := os.WriteFile(path, []byte(c.content), 0o600); err != nil {
			t.Fatal(err)
		}
		if p, logged := load(path); p != nil || strings.Count(logged, "WARN") != 1 || !strings.Contains(logged, c.want) {
			t.Errorf("got %v and %q, want a warning with %q", p, logged, c.want)
		}
		if p, logged := load(path); p != nil || logged != "" {
			t.Errorf("%s, again: got %v and %q", c.want, p, logged)
		}
	}
	if p, logged := load(t.TempDir()); p != nil || !strings.Contains(logged, "not a regular file") {
		t.Errorf("a directory gave %v and %q", p, logged)
	}
}

func TestCPUModel(t *testing.T) {
	for cpuinfo, want := range map[string]string{
		"cpu family\t: 25\nmodel\t\t: 1\nmodel name\t: X\ncpu MHz\t\t: 2445.4\n\nmodel name\t: Y\n": ", cpu family 25, model 1, X",
		"processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n":                              ", CPU implementer 0x41, CPU part 0xd0c",
	} {
		if got := cpuModel(strings.NewReader(cpuinfo)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// Whatever a profile says, a protocol stays able at exactly the sizes it declared.
func FuzzProfile(f *testing.F) {
	data, _ := golden(f)
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := parseProfile(data, goldenCPU)
		if err != nil {
			return
		}
		for _, c := range p.Curves {
			got := Build(c.lines(Line{Min: 5, Max: math.MaxInt}), nil).Ranges()
			if len(got) != 1 || got[0].Min != 5 || got[0].Max != math.MaxInt {
				t.Fatalf("%v gives %v", c, got)
			}
		}
	})
}
