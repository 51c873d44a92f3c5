package choose

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/weft-hpc/weft/internal/mem/layout"
)

// A Profile holds costs that were measured on one kind of processor. One that
// was loaded is shared and must not be changed.
type Profile struct {
	Version int     `json:"version"`
	CPU     string  `json:"cpu"`
	Curves  []Curve `json:"curves"`
}

// A Curve is what one protocol cost for contiguous memory, at rising sizes.
type Curve struct {
	Case
	Sizes       []int     `json:"sizes"`
	Nanoseconds []float64 `json:"ns"`
}

// A Case says what a Curve measured. It holds names, not numbers, so that a
// profile outlives the release that wrote it: unknown names are never asked for.
type Case struct {
	Transport string `json:"transport"`
	Protocol  string `json:"protocol"`
	Operation string `json:"operation"`
	Local     string `json:"local"`
	Remote    string `json:"remote,omitempty"`

	// Stream marks the time for each operation of many in flight, which is what
	// the More flag asks to keep low. Otherwise a curve holds latencies.
	Stream bool `json:"stream,omitempty"`
}

// CaseOf returns the case whose measurements stand for k. Active messages move
// as tagged ones do, and share their curves.
func CaseOf(transport, protocol string, k Key) Case {
	c := Case{
		Transport: transport,
		Protocol:  protocol,
		Operation: Send.String(),
		Local:     k.Local().String(),
		Stream:    k.Flags()&More != 0,
	}
	if op := k.Operation(); op == Put || op == Get {
		c.Operation, c.Remote = op.String(), k.Remote().String()
	}
	return c
}

// Adjust returns the measured cost of a protocol as lines that together cover
// the estimate's sizes, or the estimate itself if there is no measurement. A nil
// Profile has none.
//
// Only what was measured is replaced. Scattered layouts, Sync and FreeSoon weigh
// things that a curve does not show, so every protocol keeps its estimate for them.
func (p *Profile) Adjust(transport, protocol string, k Key, estimate Line) []Line {
	if p != nil && k.Class() == layout.Contiguous && k.Flags()&^More == 0 {
		want := CaseOf(transport, protocol, k)
		for _, c := range p.Curves {
			if c.Case == want {
				return c.lines(estimate)
			}
		}
	}
	return []Line{estimate}
}

// lines joins the curve's points, within the sizes of bounds. Below the first
// point the cost stays level and above the last it grows in proportion: both err
// on the high side, and keep the order that protocols had at the last point.
func (c Curve) lines(bounds Line) []Line {
	var lines []Line
	add := func(from, to int, overhead, perByte float64) {
		if from, to = max(from, bounds.Min), min(to, bounds.Max); from <= to {
			lines = append(lines, Line{bounds.Protocol, from, to, overhead, perByte})
		}
	}
	sizes, ns := c.Sizes, c.Nanoseconds
	add(0, sizes[0], ns[0], 0)
	for i := 1; i < len(sizes); i++ {
		slope := (ns[i] - ns[i-1]) / float64(sizes[i]-sizes[i-1])
		add(sizes[i-1]+1, sizes[i], ns[i]-slope*float64(sizes[i]), slope)
	}
	last := len(sizes) - 1
	add(sizes[last]+1, math.MaxInt, 0, ns[last]/float64(sizes[last]))
	return lines
}

// Bounds that no measurement reaches, and below which the arithmetic is sound.
const (
	maxCurveSize = 1 << 30
	maxCurveCost = 1e12
)

// respell writes the names of every curve as weft does, since people edit profiles.
func (p *Profile) respell() {
	for i := range p.Curves {
		c := &p.Curves[i]
		for _, name := range []*string{&c.Transport, &c.Protocol, &c.Operation, &c.Local, &c.Remote} {
			*name = strings.ToLower(strings.TrimSpace(*name))
		}
	}
}

// unused describes the curves that Adjust never finds.
func (p *Profile) unused() (reasons []string) {
	seen := make(map[Case]bool)
	memories := []string{Heap.String(), Registered.String(), Shared.String(), GPU.String()}
	for i, c := range p.Curves {
		remotes := memories
		if c.Operation == Send.String() {
			remotes = []string{""}
		}
		for _, field := range []struct {
			name, value string
			known       []string
		}{
			{"transport", c.Transport, []string{"shm", "tcp", "rc", "mlx5"}},
			{"protocol", c.Protocol, ProtocolNames()},
			{"operation", c.Operation, []string{Send.String(), Put.String(), Get.String()}},
			{"local", c.Local, memories},
			{"remote", c.Remote, remotes},
		} {
			if !slices.Contains(field.known, field.value) {
				reasons = append(reasons, fmt.Sprintf("curve %d has the %s %q, not one of %q", i+1, field.name, field.value, field.known))
			}
		}
		if seen[c.Case] {
			reasons = append(reasons, fmt.Sprintf("curve %d repeats an earlier one", i+1))
		}
		seen[c.Case] = true
	}
	return reasons
}

func (p *Profile) validate() error {
	for _, c := range p.Curves {
		if err := c.validate(); err != nil {
			return fmt.Errorf("the curve of %s on %s %w", c.Protocol, c.Transport, err)
		}
	}
	return nil
}

func (c Curve) validate() error {
	if len(c.Sizes) == 0 || len(c.Sizes) != len(c.Nanoseconds) {
		return fmt.Errorf("has %d sizes and %d costs", len(c.Sizes), len(c.Nanoseconds))
	}
	previous := 0
	for i, size := range c.Sizes {
		if size <= previous || size > maxCurveSize {
			return fmt.Errorf("has size %d after %d", size, previous)
		}
		if ns := c.Nanoseconds[i]; !(ns > 0 && ns < maxCurveCost) {
			return fmt.Errorf("has a cost of %g ns", ns)
		}
		previous = size
	}
	return nil
}
