package main

import (
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/tools/check"
)

func TestCheckBetweenTwoCommands(t *testing.T) {
	const secret = "correct horse"
	knows := []string{"WEFT_SECRET=" + secret, "WEFT_LOG=off"}
	address := startWeft(t, knows, "info", "--check", "--listen", "127.0.0.1:0").await(`listening on (\S+)\n`)[1]
	connect := []string{"info", "--check", "--connect", address, "--transport", "tcp"}

	refused := weftCommand(t, []string{"WEFT_SECRET=guess"}, append(connect, "--json")...)
	first := decode[[]check.Report](t, refused.stdout)[0].Results[0]
	if refused.code != 1 || first.Outcome != check.Failed || !strings.Contains(first.Detail, "secret") {
		t.Errorf("a wrong secret gave %+v", refused)
	}
	out := succeed(t, knows, connect...)
	wantMatches(t, out, `^The peer: weft `, `^  connection +ok +over tcp`, `^  fence order +ok`, `^  cancellation +ok`, `^  rate +ok .* Gbit/s`)
	if strings.Contains(out, secret) {
		t.Errorf("the secret appears in:\n%s", out)
	}
}

func TestCheckUsage(t *testing.T) {
	for args, want := range map[string]string{
		"--listen=127.0.0.1:0":                               "needs --check",
		"--check --connect=":                                 "is empty",
		"--check --layout=vector":                            "takes no --layout",
		"--check --listen=127.0.0.1:0 --connect=127.0.0.1:0": "takes no --connect",
	} {
		if r := weftCommand(t, nil, strings.Fields("info "+args)...); r.code != 2 || !strings.Contains(r.stderr, want) {
			t.Errorf("%s: got %+v, want %q", args, r, want)
		}
	}
}
