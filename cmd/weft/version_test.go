package main

import (
	"os"
	"strings"
	"testing"
)

func TestEveryPartHasTheSameVersion(t *testing.T) {
	if out := succeed(t, nil, "--version"); !strings.HasPrefix(out, "weft "+number+" (") {
		t.Errorf("--version printed %q", out)
	}
	for file, want := range map[string]string{
		"CHANGELOG.md":                      "# Changelog\n\n## " + number,
		"internal/clib/weft/include/weft.h": `#define WEFT_VERSION "` + number + `"`,
		"internal/clib/weft/weft.pc":        "\nVersion: " + number + "\n",
		"python/pyproject.toml":             "\nversion = \"" + number + `"`,
	} {
		text, err := os.ReadFile("../../" + file)
		if err != nil || !strings.Contains(strings.ReplaceAll(string(text), "\r\n", "\n"), want) {
			t.Errorf("%s lacks %q (%v)", file, want, err)
		}
	}
}
