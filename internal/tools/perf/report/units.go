// Package report presents measurements: figures with their units, and plots.
package report

import (
	"math"
	"strconv"
)

// Number writes v with three significant digits, or all of its whole digits.
func Number(v float64) string {
	decimals := 0
	if v = round3(v); v != 0 {
		decimals = min(max(2-int(math.Floor(math.Log10(math.Abs(v)))), 0), 4)
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}

func round3(v float64) float64 {
	if math.Abs(v) >= 100 {
		return math.Round(v)
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'e', 2, 64), 64) // It parses what it wrote.
	return rounded
}

// scaled writes v in the largest of units, each step times the one before, that it reaches.
func scaled(v, step float64, units ...string) string {
	for len(units) > 1 && round3(v) >= step {
		v, units = v/step, units[1:]
	}
	return Number(v) + " " + units[0]
}

// Nanos writes a time, as in 2.50 µs.
func Nanos(v float64) string { return scaled(v, 1000, "ns", "µs", "ms", "s") }

// Rate writes operations a second, as in 21.0 M/s.
func Rate(v float64) string { return scaled(v, 1000, "/s", "k/s", "M/s", "G/s") }

// Bandwidth writes bytes a second in powers of 1,000, as in 8.10 GB/s.
func Bandwidth(v float64) string { return scaled(v, 1000, "B/s", "kB/s", "MB/s", "GB/s") }

// Bytes writes an amount of memory in powers of 1,024, as in 96.0 KiB.
func Bytes(v float64) string { return scaled(v, 1024, "B", "KiB", "MiB", "GiB") }

// Share writes a fraction as a percentage.
func Share(v float64) string { return Number(v*100) + "%" }
