package config

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// resolveWith resolves s with only these variables set, given as name and value in turn.
func resolveWith(t *testing.T, s Settings, vars ...string) (Settings, error) {
	t.Helper()
	for _, name := range variables {
		t.Setenv(name, "")
	}
	for pair := range slices.Chunk(vars, 2) {
		t.Setenv(pair[0], pair[1])
	}
	return Resolve(s)
}

func secretFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestDefaults(t *testing.T) {
	s, err := resolveWith(t, Settings{Transports: []string{}, Secret: []byte{}})
	if err != nil || s.Transports != nil || s.Interfaces != nil || s.Secret != nil || s.Protocol != "" ||
		s.PeerTimeout != 30*time.Second || s.MaxBuffered != 64<<20 || levelOf(s.Logger) != "warn" || s.Profile != DefaultProfile() {
		t.Fatalf("got %+v, %v", s, err)
	}
}

func TestVariablesAsTyped(t *testing.T) {
	for _, c := range []struct{ name, typed, want string }{
		{EnvTransports, " SHM , Tcp,shm,", "shm,tcp"},
		{EnvTransports, " , ", "automatic"},
		{EnvInterfaces, "enP1s0 , mlx5_0:1,", "enP1s0,mlx5_0:1"},
		{EnvPeerTimeout, "1.5S", "1.5s"},
		{EnvPeerTimeout, "Never", "never"},
		{EnvPeerTimeout, "-1s", "never"},
		{EnvMaxBuffered, "64 MB", "64MiB"},
		{EnvLog, " DEBUG ", "debug"},
		{EnvLog, "off", "off"},
		{EnvProtocol, " Rendezvous ", "rendezvous"},
		{EnvProfile, "/Some/File.json", "/Some/File.json (not in force: there is no such file)"},
		{EnvSecret, "hunter2", "set (hidden)"},
		{EnvShards, " 010 ", "10"},
		{EnvShards, "Auto", "automatic"},
		{EnvLanes, "0", "automatic"},
		{EnvLanes, "08", "8"},
		{EnvSpin, "50 US", "50µs"},
		{EnvSpin, "Never", "never"},
		{EnvSpin, "0", "never"},
		{EnvReconnect, "Yes", "true"},
		{EnvReconnect, "0", "false"},
		{EnvLog, `"Info"`, "info"},
		{EnvShards, "'1,000'", "1000"},
		{EnvSocketDir, os.TempDir(), filepath.Clean(os.TempDir())},
	} {
		s, err := resolveWith(t, Settings{}, c.name, c.typed)
		if got := s.Describe()[c.name]; err != nil || got != c.want {
			t.Errorf("%s=%q gives %q, %v; want %q", c.name, c.typed, got, err, c.want)
		}
	}
}

func TestFieldsBeatVariables(t *testing.T) {
	given := Settings{
		Transports: []string{"TCP"}, Secret: []byte("field"), PeerTimeout: -1, MaxBuffered: 1, Logger: slog.Default(),
	}
	s, err := resolveWith(t, given, EnvTransports, "?", EnvSecretFile, "?", EnvPeerTimeout, "?", EnvMaxBuffered, "?", EnvLog, "?")
	clear(given.Secret)
	if err != nil || !s.Names("tcp") || string(s.Secret) != "field" || s.PeerTimeout != -1 || s.MaxBuffered != 1 {
		t.Fatalf("got %+v, %v", s, err)
	}
}

func TestErrorsNameSettingValueAndRemedy(t *testing.T) {
	for _, c := range [][2]string{
		{EnvTransports, "UDP"}, {EnvPeerTimeout, "30"}, {EnvPeerTimeout, "0"}, {EnvPeerTimeout, "soon"},
		{EnvMaxBuffered, "lots"}, {EnvMaxBuffered, "0"}, {EnvMaxBuffered, "-1"}, {EnvLog, "loud"},
		{EnvShards, "-1"}, {EnvShards, "1.5"}, {EnvLanes, "65"}, {EnvSpin, "50"}, {EnvReconnect, "maybe"},
		{EnvSocketDir, filepath.Join(t.TempDir(), "missing")}, {EnvSocketDir, secretFile(t, "x")},
		{EnvAcceptSecretFiles, secretFile(t, "\n")},
		{EnvSecretFile, filepath.Join(t.TempDir(), "missing")}, {EnvSecretFile, secretFile(t, "\n")},
		{EnvSecretFile, secretFile(t, strings.Repeat("x", maxSecretFile+1))},
	} {
		_, err := resolveWith(t, Settings{}, c[0], c[1])
		for _, want := range []string{c[0], filepath.Base(c[1]), "want"} {
			if !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("%s=%s: error %q lacks %q", c[0], c[1], err, want)
			}
		}
	}
	for want, s := range map[string]Settings{
		`Config.Transports: "ib"`:                  {Transports: []string{"ib"}},
		`Config.PeerTimeout: "30ns"`:               {PeerTimeout: 30},
		`Config.MaxBuffered: "-1"`:                 {MaxBuffered: -1},
		`Config.Shards: "-2"`:                      {Shards: -2},
		`Config.AcceptSecrets: entry 0`:            {Secret: []byte("a"), AcceptSecrets: [][]byte{nil}},
		`Config.AcceptSecrets: there is no secret`: {AcceptSecrets: [][]byte{[]byte("b")}},
	} {
		if _, err := resolveWith(t, s); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("error %q lacks %q", err, want)
		}
	}
}

func TestSecrets(t *testing.T) {
	for _, ending := range []string{"", "\n", "\r\n"} {
		s, err := resolveWith(t, Settings{}, EnvSecretFile, secretFile(t, " two Words "+ending))
		if err != nil || string(s.Secret) != " two Words " {
			t.Errorf("with ending %q: got %q, %v", ending, s.Secret, err)
		}
	}
	_, err := resolveWith(t, Settings{}, EnvSecret, "hunter2", EnvSecretFile, secretFile(t, "other"))
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("with both variables: %v", err)
	}
}

func TestSecretFilesWithAMark(t *testing.T) {
	for _, text := range []string{"\ufeff", "\ufeff\r\n", "\xff\xfe", "\xff\xfe\r\x00\n\x00", "\xfe\xff\x00\n", "\xff\xfe\x00\x00"} {
		if _, err := ReadSecretFile(secretFile(t, text)); !strings.Contains(fmt.Sprint(err), "only a byte-order mark") {
			t.Errorf("%q gives %v", text, err)
		}
	}
	for _, text := range []string{"\ufeffword", "\xff\xfea\x00", "\xff\xff"} {
		if got, err := ReadSecretFile(secretFile(t, text)); string(got) != text {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
}

func TestAcceptSecretFiles(t *testing.T) {
	s, err := resolveWith(t, Settings{}, EnvSecret, "a", EnvAcceptSecretFiles, secretFile(t, "b\n")+" , "+secretFile(t, "c\r\n"))
	if got := fmt.Sprintf("%s", s.AcceptSecrets); err != nil || got != "[b c]" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestUnknownVariables(t *testing.T) {
	for name, want := range map[string]string{
		"WEFT_TRANSPORT": EnvTransports, "WEFT_TIMEOUT": EnvPeerTimeout, "WEFT_SECERT": EnvSecret,
		"weft_log": EnvLog, "WEFT_MAXBUFFER": EnvMaxBuffered, "WEFT_SECRETFILE": EnvSecretFile,
	} {
		var out bytes.Buffer
		warnUnknown(slog.New(slog.NewTextHandler(&out, nil)), []string{name + "=hunter2", "WEFT_LOG=debug", "WEFTTEST_X=1"})
		if got := out.String(); !strings.HasSuffix(got, "name="+name+" nearest="+want+"\n") ||
			strings.Count(got, "\n") != 1 || strings.Contains(got, "hunter2") {
			t.Errorf("%s: logged %q", name, got)
		}
	}
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "8": 8, "8B": 8, "010": 10, "64k": 64 << 10, "64KiB": 64 << 10, " 64 MB ": 64 << 20, "1.5m": 3 << 19,
		".5G": 1 << 29, "2Gi": 2 << 30, "1tb": 1 << 40, "0.1k": 102, "9223372036854775807": 1<<63 - 1,
	} {
		if got, err := ParseSize(text); err != nil || got != want {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "k", ".", "-1", "1.5", "1.2.3k", "1e3", "0x10", "1/2", "6 4k", "64kk", "64x", "8388608T"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("ParseSize(%q) = %d; want an error", text, got)
		}
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]string{
		"1.5s": "1.5s", " 500 MS ": "500ms", "2 min": "2m0s", "1m 30s": "1m30s", "10 Seconds": "10s", "5 milliseconds": "5ms",
	} {
		if got, err := ParseDuration(text); err != nil || got.String() != want {
			t.Errorf("ParseDuration(%q) = %v, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "30", "s", "1 5s", "1,5s", "1d", "9999999h"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("ParseDuration(%q) = %v; want an error", text, got)
		}
	}
}

func FuzzSize(f *testing.F) {
	for _, text := range []string{"0", "1025", "64k", "1.5 MiB", "4096T"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		n, err := ParseSize(text)
		if err != nil {
			return
		}
		if again, err := ParseSize(FormatSize(n)); n < 0 || again != n || err != nil {
			t.Fatalf("%q is %d, prints as %s and parses back as %d, %v", text, n, FormatSize(n), again, err)
		}
	})
}
