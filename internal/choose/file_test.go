package choose

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestProfileAsEditorsSaveIt(t *testing.T) {
	data, err := NewProfile().encode()
	if err != nil {
		t.Fatal(err)
	}
	text := string(data)
	for content, want := range map[string]string{
		"\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"):     "",
		"\xff\xfe" + strings.ReplaceAll(text, "", "\x00")[1:]: " (not in force: it is damaged, or saved in an encoding other than UTF-8",
		"": " (not in force: there is no such file)",
	} {
		path := filepath.Join(t.TempDir(), "profile.json")
		if content != "" {
			if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		p, shown := LoadProfile(path, nil), DescribeProfile(path)
		if inForce := want == ""; (p != nil) != inForce || (shown == path) != inForce || !strings.HasPrefix(shown, path+want) {
			t.Errorf("%.20q gives %v, shown as %s", content, p, shown)
		}
	}
}
