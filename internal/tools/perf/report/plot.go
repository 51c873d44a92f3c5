package report

import (
	"bytes"
	"errors"
	"image/color"
	"math"
	"os"
	"regexp"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/weft-hpc/weft/internal/config"
)

// A Chart shows figures against message size, both on logarithmic axes.
type Chart struct {
	Title  string
	Format func(float64) string // writes a figure with its unit
	series []series
}

type series struct {
	name   string
	points plotter.XYs
}

// Add puts a point on the named line. A point that has no place on logarithmic
// axes, such as one at size zero, is left out.
func (c *Chart) Add(line string, size int, value float64) {
	if size <= 0 || value <= 0 {
		return
	}
	i := slices.IndexFunc(c.series, func(s series) bool { return s.name == line })
	if i < 0 {
		i, c.series = len(c.series), append(c.series, series{name: line})
	}
	points := append(c.series[i].points, plotter.XY{X: float64(size), Y: value})
	slices.SortFunc(points, func(a, b plotter.XY) int { return int(a.X - b.X) })
	c.series[i].points = points
}

// palette can be told apart with the common kinds of colour blindness.
var palette = []color.RGBA{
	{0, 114, 178, 255}, {213, 94, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255},
	{230, 159, 0, 255}, {86, 180, 233, 255}, {90, 90, 90, 255},
}

const (
	plotWidth   = 8 * vg.Inch
	chartHeight = 3.6 * vg.Inch
)

// SaveCharts draws the charts that have points, one above another, in an SVG file.
func SaveCharts(path string, charts ...*Chart) error {
	var plots [][]*plot.Plot
	for _, c := range charts {
		if len(c.series) > 0 {
			p, err := c.plot()
			if err != nil {
				return err
			}
			plots = append(plots, []*plot.Plot{p})
		}
	}
	return save(path, plots, chartHeight*vg.Length(len(plots)))
}

func (c *Chart) plot() (*plot.Plot, error) {
	p := newPlot(c.Title)
	p.X.Label.Text = "size"
	p.Legend.Top, p.Legend.Left = true, true
	for i, s := range c.series {
		line, points, err := plotter.NewLinePoints(s.points)
		if err != nil {
			return nil, err
		}
		line.Color, line.Width = palette[i%len(palette)], 1.5
		points.Color, points.Shape = line.Color, plotutil.Shape(i)
		p.Add(line, points)
		p.Legend.Add(s.name, line, points)
	}
	logAxis(&p.X, 2, 8, func(v float64) string { return config.FormatSize(int64(v)) })
	logAxis(&p.Y, 10, 8, c.Format)
	return p, nil
}

// A Ratio is one line of a comparison: by what factor the subject is better
// than its peer, and by what factor it should be.
type Ratio struct {
	Name              string
	Low, Median, High float64
	Target            float64 // 0: none
}

// SaveRatios draws each ratio's median, range and target in an SVG file.
func SaveRatios(path, title string, ratios []Ratio) error {
	if len(ratios) == 0 {
		return errNothingToPlot
	}
	p := newPlot(title)
	p.X.Label.Text = "times better than the peer"
	var met, missed, targets plotter.XYs
	var names []string
	for i, r := range slices.Backward(ratios) {
		y := float64(len(ratios) - 1 - i)
		names = append(names, r.Name)
		spread, err := plotter.NewLine(plotter.XYs{{X: r.Low, Y: y}, {X: r.High, Y: y}})
		if err != nil {
			return err
		}
		p.Add(spread)
		if r.Target > 0 {
			targets = append(targets, plotter.XY{X: r.Target, Y: y})
		}
		if r.Median >= r.Target {
			met = append(met, plotter.XY{X: r.Median, Y: y})
		} else {
			missed = append(missed, plotter.XY{X: r.Median, Y: y})
		}
	}
	mark := func(name string, at plotter.XYs, style draw.GlyphStyle) {
		if len(at) > 0 {
			s := &plotter.Scatter{XYs: at, GlyphStyle: style}
			p.Add(s)
			p.Legend.Add(name, s)
		}
	}
	mark("median", met, draw.GlyphStyle{Color: palette[0], Radius: 3.5, Shape: draw.CircleGlyph{}})
	mark("median, short of target", missed, draw.GlyphStyle{Color: palette[1], Radius: 3.5, Shape: draw.BoxGlyph{}})
	mark("target", targets, draw.GlyphStyle{Color: color.Black, Radius: 3.5, Shape: draw.CrossGlyph{}})
	p.NominalY(names...)
	p.Y.Min, p.Y.Max = -3.5, float64(len(ratios)) // Leaves room for the legend.
	p.X.Min, p.X.Max = min(p.X.Min, 1), max(p.X.Max, 1)
	p.Y.Padding, p.Legend.Padding = 16, 3
	logAxis(&p.X, 2, 8, func(v float64) string { return Number(v) + "×" })
	return save(path, [][]*plot.Plot{{p}}, vg.Length(len(ratios)+9)*14)
}

func newPlot(title string) *plot.Plot {
	p := plot.New()
	p.Title.Text = title
	for _, style := range []*draw.TextStyle{
		&p.Title.TextStyle, &p.Legend.TextStyle, &p.X.Label.TextStyle, &p.X.Tick.Label, &p.Y.Tick.Label,
	} {
		style.Font.Variant = "Sans"
	}
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 225}, color.Gray{Y: 225}
	p.Add(grid)
	return p
}

// trailingZeros matches what a round number needs none of, before its unit.
var trailingZeros = regexp.MustCompile(`(\.\d*[1-9])0+(\D)|\.0+(\D)`)

// logAxis widens an axis to whole powers of base, and labels at most about limit of them.
func logAxis(axis *plot.Axis, base float64, limit int, label func(float64) string) {
	const slack = 1e-9 // keeps an exact power from rounding outwards
	low := math.Floor(math.Log(axis.Min)/math.Log(base) + slack)
	high := max(math.Ceil(math.Log(axis.Max)/math.Log(base)-slack), low+1)
	axis.Min, axis.Max, axis.Scale = math.Pow(base, low), math.Pow(base, high), plot.LogScale{}
	var ticks plot.ConstantTicks
	for power, step := low, math.Ceil((high-low)/float64(limit)); power <= high; power += step {
		v := math.Pow(base, power)
		ticks = append(ticks, plot.Tick{Value: v, Label: trailingZeros.ReplaceAllString(label(v), "$1$2$3")})
	}
	axis.Tick.Marker = ticks
}

var errNothingToPlot = errors.New("nothing to plot")

func save(path string, plots [][]*plot.Plot, height vg.Length) error {
	if len(plots) == 0 {
		return errNothingToPlot
	}
	const margin = 10
	svg := vgsvg.New(plotWidth, height)
	page := draw.New(svg)
	page.SetColor(color.White) // Dark pages would otherwise show through the margins.
	page.Fill(page.Path())
	tiles := draw.Tiles{
		Rows: len(plots), Cols: 1,
		PadY: margin, PadTop: margin, PadBottom: margin, PadLeft: margin, PadRight: 2 * margin,
	}
	for i, row := range plot.Align(plots, tiles, page) {
		plots[i][0].Draw(row[0])
	}
	var b bytes.Buffer
	if _, err := svg.WriteTo(&b); err != nil {
		return err
	}
	// Text was placed by this font's widths, which the next two share.
	text := bytes.ReplaceAll(b.Bytes(), []byte("font-family:Liberation Sans"), []byte("font-family:Liberation Sans,Arial,Helvetica,sans-serif"))
	return os.WriteFile(path, text, 0o666)
}
