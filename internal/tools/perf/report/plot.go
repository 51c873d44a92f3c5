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

// A Chart shows figures against message size, on logarithmic axes.
type Chart struct {
	Title  string
	Linear bool                 // The figures' axis starts at zero instead.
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
	barHeight   = 22
)

// SaveCharts draws the charts that have points, one above another, in an SVG file.
func SaveCharts(path string, charts ...*Chart) error { return SaveGrid(path, 1, charts...) }

// SaveGrid is SaveCharts with so many charts side by side.
func SaveGrid(path string, columns int, charts ...*Chart) error {
	var plots []*plot.Plot
	for _, c := range charts {
		if len(c.series) > 0 {
			p, err := c.plot()
			if err != nil {
				return err
			}
			plots = append(plots, p)
		}
	}
	rows := slices.Collect(slices.Chunk(plots, columns))
	return save(path, rows, chartHeight*vg.Length(len(rows)))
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
	logAxis(&p.X, 2, 7, func(v float64) string { return config.FormatSize(int64(v)) })
	if c.Linear {
		linearAxis(&p.Y, c.Format)
	} else {
		logAxis(&p.Y, 10, 8, c.Format)
	}
	return p, nil
}

// Bars compares a few figures of one kind.
type Bars struct {
	Title  string
	Format func(float64) string // writes a figure with its unit
	Bars   []Bar
}

// A Bar is one figure. The subject's stand out from those of its peers.
type Bar struct {
	Name    string
	Value   float64
	Subject bool
}

// SaveBars draws comparisons, one above another, in an SVG file.
func SaveBars(path string, all ...Bars) error {
	var plots [][]*plot.Plot
	most := 0
	for _, b := range all {
		p, err := b.plot()
		if err != nil {
			return err
		}
		plots, most = append(plots, []*plot.Plot{p}), max(most, len(b.Bars))
	}
	return save(path, plots, vg.Length(len(plots)*(most+3))*barHeight)
}

func (b Bars) plot() (*plot.Plot, error) {
	p := newPlot(b.Title)
	var names []string
	var figures plotter.XYLabels
	for _, bar := range slices.Backward(b.Bars) {
		drawn, err := plotter.NewBarChart(plotter.Values{bar.Value}, 0.7*barHeight)
		if err != nil {
			return nil, err
		}
		drawn.Horizontal, drawn.XMin, drawn.LineStyle.Width, drawn.Color = true, float64(len(names)), 0, palette[1]
		if bar.Subject {
			drawn.Color = palette[0]
		}
		p.Add(drawn)
		figures.XYs = append(figures.XYs, plotter.XY{X: bar.Value, Y: drawn.XMin})
		figures.Labels, names = append(figures.Labels, b.Format(bar.Value)), append(names, bar.Name)
	}
	labels, err := plotter.NewLabels(figures)
	if err != nil {
		return nil, err
	}
	for i := range labels.TextStyle {
		labels.TextStyle[i] = p.Y.Tick.Label
		labels.TextStyle[i].XAlign = draw.XLeft
	}
	labels.Offset.X = 4
	p.Add(labels)
	p.NominalY(names...)
	linearAxis(&p.X, b.Format)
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
	p.Title.Text, p.Title.Padding = title, 8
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

// linearAxis starts an axis at zero, and labels it in round steps. It leaves room for a legend or a figure.
func linearAxis(axis *plot.Axis, label func(float64) string) {
	axis.Min, axis.Max = 0, 1.2*axis.Max
	ticks := plot.ConstantTicks{{Label: "0"}}
	for _, tick := range (plot.DefaultTicks{}).Ticks(axis.Min, axis.Max) {
		if tick.Value > 0 && !tick.IsMinor() {
			ticks = append(ticks, plot.Tick{Value: tick.Value, Label: trailingZeros.ReplaceAllString(label(tick.Value), "$1$2$3")})
		}
	}
	axis.Tick.Marker = ticks
}

var errNothingToPlot = errors.New("nothing to plot")

func save(path string, plots [][]*plot.Plot, height vg.Length) error {
	if len(plots) == 0 {
		return errNothingToPlot
	}
	const margin = 10
	columns := len(plots[0])
	last := len(plots) - 1
	plots[last] = append(plots[last], make([]*plot.Plot, columns-len(plots[last]))...)
	svg := vgsvg.New(plotWidth+vg.Length(columns-1)*plotWidth/4, height)
	page := draw.New(svg)
	page.SetColor(color.White) // Dark pages would otherwise show through the margins.
	page.Fill(page.Path())
	tiles := draw.Tiles{
		Rows: len(plots), Cols: columns,
		PadX: 2 * margin, PadY: margin, PadTop: margin, PadBottom: margin, PadLeft: margin, PadRight: 2 * margin,
	}
	for i, row := range plot.Align(plots, tiles, page) {
		for j, canvas := range row {
			if plots[i][j] != nil {
				plots[i][j].Draw(canvas)
			}
		}
	}
	var b bytes.Buffer
	if _, err := svg.WriteTo(&b); err != nil {
		return err
	}
	// Text was placed by this font's widths, which the next two share.
	text := bytes.ReplaceAll(b.Bytes(), []byte("font-family:Liberation Sans"), []byte("font-family:Liberation Sans,Arial,Helvetica,sans-serif"))
	return os.WriteFile(path, text, 0o666)
}
