package config

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

// wantParsed checks what parse makes of each text: a value as printed, or words of its error after "!".
func wantParsed[T comparable](t *testing.T, parse func(string) (T, error), cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		got, err := parse(text)
		if words, fails := strings.CutPrefix(want, "!"); fails && !strings.Contains(fmt.Sprint(err), words) ||
			!fails && (err != nil || fmt.Sprint(got) != want) {
			t.Errorf("%q gives %v, %v; want %s", text, got, err, want)
		}
	}
}

func TestValuesAsTyped(t *testing.T) {
	wantParsed(t, ParseInt, map[string]string{
		"010": "10", `" 8 "`: "8", "10,000": "10000", "1_000": "1000", "1,00": "!whole number", "1.000": "!whole number",
		"99999999999999999999": "!too large",
	})
	wantParsed(t, ParseSize, map[string]string{
		"4,096": "4096", "'64k'": "65536", "1,048,576 bytes": "1048576", "4.000": "!separator", "1,500k": "!separator", "1,5G": "!separator",
	})
	wantParsed(t, ParseSwitch, map[string]string{"No": "false", `"ON"`: "true", " y\r": "true", "2": "!neither"})
	wantParsed(t, ParseHost, map[string]string{
		`"Node0"`: "node0", "'[fd00::2]'\r": "fd00::2", "fe80::2%eth0": "fe80::2%eth0",
		"node0:7000": "!without a port", "tcp://node0": "!not a host", "a b": "!not a host", `"node0`: "!not a host", "node[0-3]": "!not a host",
	})
	wantParsed(t, func(text string) (bool, error) { return true, CheckSizes(text) }, map[string]string{
		"4,096": "!as 4096", "8,65,536": "!as 65536", "16,777,216B": "!as 16777216", "1,000": "!as 1000",
		"8,512": "true", "64,128,256,512,1024": "true", "65, 536": "true", "8,,64k,": "true",
	})
}

func TestRDMAValuesAsTyped(t *testing.T) {
	wantParsed(t, func(text string) (string, error) {
		s, err := resolveWith(t, Settings{}, EnvRDMA, text)
		return s.RDMA.String(), err
	}, map[string]string{
		"PARTITION=0X8012": "partition=32786", `"trace=on, paging=No"`: "paging=0,trace=1", `gid="3"`: "gid=3",
		"gid=three": "!gid: \"three\" is not", "gid=0xZ": "!not a number", "gid=256": "!out of range",
	})
}

func TestPathsAsTyped(t *testing.T) {
	path := secretFile(t, "word")
	t.Setenv("HOME", filepath.Dir(path))
	t.Setenv("USERPROFILE", filepath.Dir(path))
	if s, err := resolveWith(t, Settings{}, EnvSecretFile, `"~/secret"`); string(s.Secret) != "word" {
		t.Errorf("got %q, %v", s.Secret, err)
	}
}
