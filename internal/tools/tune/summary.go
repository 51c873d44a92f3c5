package tune

import (
	"math"
	"slices"

	"github.com/weft-hpc/weft/internal/choose"
)

const (
	// A rival displaces the built-in choice only by beating it by the margin in this share of
	// the heats, which leaves out little but stalls. Otherwise it is charged the margin, so that
	// no table is changed by noise, or by a state that the host is in for a part of the time.
	convincing = 0.85
	margin     = 1.05

	// A host is busy if over busyShare of the times, each relative to its heat, are
	// further than a factor of erratic from their usual value.
	erratic   = 2
	busyShare = 0.15
)

func summarise(contests []*contest, passes int) Report {
	profile := choose.NewProfile()
	var strays, times int
	for _, c := range contests {
		for _, r := range c.races {
			for i, cost := range r.costs() {
				for _, k := range c.alike {
					addPoint(profile, choose.CaseOf(c.transport, r.rivals[i], k), r.size, cost)
				}
				if i > 0 {
					strays, times = strays+r.strays(i), times+len(r.heats)
				}
			}
		}
	}
	return Report{Profile: profile, Passes: passes, Busy: float64(strays) > busyShare*float64(times)}
}

func addPoint(p *choose.Profile, of choose.Case, size int, nanos float64) {
	i := slices.IndexFunc(p.Curves, func(c choose.Curve) bool { return c.Case == of })
	if i < 0 {
		i, p.Curves = len(p.Curves), append(p.Curves, choose.Curve{Case: of})
	}
	c := &p.Curves[i]
	c.Sizes, c.Nanoseconds = append(c.Sizes, size), append(c.Nanoseconds, math.Ceil(nanos*10)/10)
}

// costs returns each rival's usual time.
func (r *race) costs() []float64 {
	var builtIn []float64
	for _, heat := range r.heats {
		builtIn = append(builtIn, heat[0])
	}
	base := typical(builtIn)
	costs := []float64{base}
	for i := 1; i < len(r.rivals); i++ {
		ratios := r.ratios(i)
		ratio, wins := typical(ratios), 0
		for _, x := range ratios {
			if x*margin < 1 {
				wins++
			}
		}
		if float64(wins) < convincing*float64(len(ratios)) {
			ratio = max(ratio, margin)
		}
		costs = append(costs, base*ratio)
	}
	return costs
}

// ratios returns a rival's time in each heat, over that of the built-in choice.
func (r *race) ratios(rival int) (ratios []float64) {
	for _, heat := range r.heats {
		ratios = append(ratios, heat[rival]/heat[0])
	}
	return ratios
}

func (r *race) strays(rival int) (n int) {
	ratios := r.ratios(rival)
	usual := typical(ratios)
	for _, x := range ratios {
		if x > usual*erratic || x < usual/erratic {
			n++
		}
	}
	return n
}

// typical is the geometric mean of the middle values. Unlike the median it weighs
// both states of a host that has two, and unlike the mean it ignores a stall.
func typical(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	cut := (len(sorted) + 1) / 4
	middle := sorted[cut : len(sorted)-cut]
	var sum float64
	for _, v := range middle {
		sum += math.Log(v)
	}
	return math.Exp(sum / float64(len(middle)))
}
