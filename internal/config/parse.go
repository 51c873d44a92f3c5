package config

import (
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"
	"unicode"
)

// ParseList splits at commas, and drops spaces around items, empty items and
// repeats. It returns nil if nothing is left.
func ParseList(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" && !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}

// ParseTransports parses a list of transports' names, in any letter case.
func ParseTransports(text string) ([]string, error) {
	for _, name := range ParseList(text) {
		if !slices.Contains(transportNames, strings.ToLower(name)) {
			return nil, fmt.Errorf("%q is not a transport; want one or more of %s, separated by commas",
				name, strings.Join(transportNames, ", "))
		}
	}
	return ParseList(strings.ToLower(text)), nil
}

// sizeUnits holds the first letters of the units, each 1,024 times the one before.
const sizeUnits = "kmgt"

// ParseSize parses a number of bytes such as 4096, 64k, 64KiB, 1.5M or 64 MB.
// Every unit is a power of 1,024, in any letter case. A fraction of a byte is dropped.
func ParseSize(text string) (int64, error) {
	s := strings.ToLower(strings.TrimSpace(text))
	number := s[:len(s)-len(strings.TrimLeft(s, "0123456789."))]
	shift, known := sizeShift(strings.TrimSpace(s[len(number):]))
	size, ok := new(big.Rat).SetString(number)
	if !known || !ok || shift == 0 && !size.IsInt() {
		return 0, fmt.Errorf("%q is not a size; want bytes with an optional unit, such as 4096, 64k, 64KiB or 1.5 MB", text)
	}
	whole := new(big.Int).Lsh(size.Num(), shift)
	if whole.Quo(whole, size.Denom()); !whole.IsInt64() {
		return 0, fmt.Errorf("%q is too large; want a size below 2^63 bytes", text)
	}
	return whole.Int64(), nil
}

func sizeShift(unit string) (shift uint, ok bool) {
	if slices.Contains([]string{"", "b", "byte", "bytes"}, unit) {
		return 0, true
	}
	i := strings.IndexByte(sizeUnits, unit[0])
	return 10 * uint(i+1), i >= 0 && slices.Contains([]string{"", "b", "i", "ib"}, unit[1:])
}

// FormatSize writes n in the largest unit that divides it, as in 8B or 64KiB.
func FormatSize(n int64) string {
	unit := "B"
	for _, letter := range strings.ToUpper(sizeUnits) {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, string(letter)+"iB"
	}
	return fmt.Sprintf("%d%s", n, unit)
}

// longTimeUnits spells units as package time does. Longer words come first.
var longTimeUnits = strings.NewReplacer(
	"milliseconds", "ms", "millisecond", "ms", "msec", "ms", "usec", "us",
	"seconds", "s", "second", "s", "secs", "s", "sec", "s",
	"minutes", "m", "minute", "m", "mins", "m", "min", "m",
	"hours", "h", "hour", "h",
)

// ParseDuration parses a time such as 500ms, 1.5s, 2 min or 1m30s, in any letter case.
func ParseDuration(text string) (time.Duration, error) {
	words := strings.Fields(strings.ToLower(text))
	d, err := time.ParseDuration(longTimeUnits.Replace(strings.Join(words, "")))
	if err != nil || splitsNumber(words) {
		return 0, fmt.Errorf("%q is not a duration; want a number with a unit, such as 500ms, 1.5s or 2m", text)
	}
	return d, nil
}

// splitsNumber reports whether joining words would make one number of two.
func splitsNumber(words []string) bool {
	numeric := func(c byte) bool { return c == '.' || unicode.IsDigit(rune(c)) }
	for i := 1; i < len(words); i++ {
		if before := words[i-1]; numeric(before[len(before)-1]) && numeric(words[i][0]) {
			return true
		}
	}
	return false
}
