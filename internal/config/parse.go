package config

import (
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Bare drops the spaces and quotes around a value. A file of variables, as Docker
// reads one, leaves the quotes that a shell would have removed.
func Bare(text string) string {
	text = strings.TrimSpace(text)
	if n := len(text); n >= 2 && (text[0] == '"' || text[0] == '\'') && strings.IndexByte(text[1:], text[0]) == n-2 {
		return strings.TrimSpace(text[1 : n-1])
	}
	return text
}

// Env returns the [Bare] value of a variable.
func Env(name string) string { return Bare(os.Getenv(name)) }

// ParsePath returns a path in which ~/ at the start stands for the home folder.
func ParsePath(text string) string {
	text = Bare(text)
	if rest, ok := strings.CutPrefix(text, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	return text
}

// ParseHost parses a host's name or address. An IPv6 address may have brackets.
func ParseHost(text string) (string, error) {
	host := strings.Trim(Bare(text), "[]")
	if _, err := netip.ParseAddr(host); err == nil {
		return host, nil
	}
	if host == "" || strings.ContainsFunc(host, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(".-_", r)
	}) {
		return "", fmt.Errorf("%q is not a host; want one name or address without a port, such as node0 or 10.0.0.2", text)
	}
	return strings.ToLower(host), nil
}

// ParseSwitch parses true, 1, yes or on, and their opposites, in any letter case.
func ParseSwitch(text string) (bool, error) {
	switch strings.ToLower(Bare(text)) {
	case "1", "true", "t", "yes", "y", "on":
		return true, nil
	case "0", "false", "f", "no", "n", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither on nor off; want true, false, 1, 0, yes, no, on or off", text)
}

// grouped reports whether text is a number whose digits are in groups of three.
func grouped(text string) bool {
	matches, _ := regexp.MatchString(`^[1-9]\d{0,2}([,_]\d{3})+$`, text) // The pattern is valid.
	return matches
}

// ungroup drops the separators from a number such as 10,000 or 10_000.
func ungroup(text string) string {
	if strings.ContainsAny(text, ",_") && grouped(text) {
		return strings.NewReplacer(",", "", "_", "").Replace(text)
	}
	return text
}

// ParseInt parses a whole number such as 8, 010 or 10,000. It is always decimal.
func ParseInt(text string) (int, error) {
	n, err := strconv.Atoi(ungroup(Bare(text)))
	if errors.Is(err, strconv.ErrRange) {
		return 0, fmt.Errorf("%q is too large", text)
	}
	if err != nil {
		return 0, fmt.Errorf("%q will not do; want a whole number in decimal digits, such as 4", text)
	}
	return n, nil
}

// ParseList splits at commas, and drops spaces and quotes around items, empty items and
// repeats. It returns nil if nothing is left.
func ParseList(text string) []string {
	var items []string
	for item := range strings.SplitSeq(Bare(text), ",") {
		if item = Bare(item); item != "" && !slices.Contains(items, item) {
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

// ParseSize parses a number of bytes such as 4096, 4,096, 64k, 64KiB, 1.5M or 64 MB.
// Every unit is a power of 1,024, in any letter case. A fraction of a byte is dropped.
func ParseSize(text string) (int64, error) {
	s := strings.ToLower(Bare(text))
	number := s[:len(s)-len(strings.TrimLeft(s, "0123456789.,_"))]
	shift, known := sizeShift(strings.TrimSpace(s[len(number):]))
	if shift == 0 {
		number = ungroup(number) // Before a unit, the comma of 1,500k could be a decimal one.
	}
	if strings.ContainsAny(number, ",_") || shift == 0 && strings.Contains(number, ".") {
		return 0, fmt.Errorf("%q is not a size; want no separator between its digits, but for a decimal point before a unit, as in 1.5k", text)
	}
	size, ok := new(big.Rat).SetString(number)
	if !known || !ok {
		return 0, fmt.Errorf("%q is not a size; want bytes with an optional unit, such as 4096, 64k, 64KiB or 1.5 MB", text)
	}
	whole := new(big.Int).Lsh(size.Num(), shift)
	if whole.Quo(whole, size.Denom()); !whole.IsInt64() {
		return 0, fmt.Errorf("%q is too large; want a size below 2^63 bytes", text)
	}
	return whole.Int64(), nil
}

// CheckSizes refuses a list of sizes in which a comma most likely separates thousands:
// it is followed by a zero, as in 4,096, or it joins a power of two, as in 65,536.
func CheckSizes(text string) error {
	items := strings.Split(Bare(text), ",")
	for i := 1; i < len(items); i++ {
		for _, from := range []int{i - 1, max(i-2, 0)} {
			run := strings.TrimRightFunc(strings.TrimSpace(strings.Join(items[from:i+1], ",")), unicode.IsLetter)
			if n, err := ParseInt(run); err == nil && grouped(run) && (items[i][0] == '0' || n&(n-1) == 0) {
				return fmt.Errorf("commas separate the sizes; write %s as %d, or put a space after the comma to mean several", run, n)
			}
		}
	}
	return nil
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
	words := strings.Fields(strings.ToLower(Bare(text)))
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
