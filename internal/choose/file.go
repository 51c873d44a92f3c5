package choose

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

const (
	profileVersion = 1
	maxProfileSize = 1 << 20
)

// NewProfile returns an empty profile for this processor.
func NewProfile() *Profile { return &Profile{Version: profileVersion, CPU: cpuName()} }

// loaded remembers what each path held, so that a process parses a file once
// and warns of it once.
var loaded = struct {
	sync.Mutex
	byPath map[string]loadedFile
}{byPath: make(map[string]loadedFile)}

type loadedFile struct {
	info    fs.FileInfo // nil if it could not be examined
	profile *Profile    // nil if it was refused
	err     error       // and why
}

// LoadProfile returns the profile at path, or nil if there is none. A file that
// is damaged, newer or from another processor gives nil and, the first time that
// the process meets it, a warning. Loading an unchanged file again costs one stat.
func LoadProfile(path string, log *slog.Logger) *Profile {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		loaded.Lock()
		defer loaded.Unlock()
		delete(loaded.byPath, path)
		return nil
	}
	loaded.Lock()
	file, seen := loaded.byPath[path]
	if seen && unchanged(file.info, info) {
		loaded.Unlock()
		return file.profile
	}
	file = loadedFile{info: info}
	if err == nil {
		file.profile, err = readProfile(path, info)
	}
	file.err = err
	loaded.byPath[path] = file
	loaded.Unlock()
	if err != nil && log != nil {
		log.Warn("using the built-in costs; run `weft tune` to replace the profile", "profile", path, "reason", err)
	}
	if err == nil && log != nil {
		if reasons := file.profile.unused(); reasons != nil {
			log.Warn("some curves of the profile are not used", "profile", path, "faults", len(reasons), "first", reasons[0])
		}
	}
	return file.profile
}

// DescribeProfile returns path, and says so if [LoadProfile] has found no profile there.
func DescribeProfile(path string) string {
	if path == "" {
		return "none"
	}
	loaded.Lock()
	defer loaded.Unlock()
	switch file, seen := loaded.byPath[path]; {
	case !seen:
		return path + " (not in force: there is no such file)"
	case file.err != nil:
		return fmt.Sprintf("%s (not in force: %v)", path, file.err)
	}
	return path
}

func unchanged(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

func readProfile(path string, info fs.FileInfo) (*Profile, error) {
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	if info.Size() > maxProfileSize {
		return nil, fmt.Errorf("it is damaged: %d bytes are too many", info.Size())
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parseProfile(data, cpuName())
}

func parseProfile(data []byte, cpu string) (*Profile, error) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	// The version comes first, since a newer one may give other fields new types.
	var head struct{ Version int }
	if err := json.Unmarshal(data, &head); err != nil {
		return nil, fmt.Errorf("it is damaged, or saved in an encoding other than UTF-8, such as UTF-16: %w", err)
	}
	if head.Version > profileVersion {
		return nil, fmt.Errorf("it has version %d, newer than this release's %d", head.Version, profileVersion)
	}
	if head.Version < 1 {
		return nil, errors.New("it is damaged: no version")
	}
	p := new(Profile)
	err := json.Unmarshal(data, p)
	if err == nil {
		p.respell()
		err = p.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	if !strings.EqualFold(strings.TrimSpace(p.CPU), cpu) {
		return nil, fmt.Errorf("it is from another CPU: %q, not %q", p.CPU, cpu)
	}
	return p, nil
}

// Save writes p to path, making its directory if need be. A reader sees the old
// file or the new one, whole.
func (p *Profile) Save(path string) error {
	data, err := p.encode()
	if err == nil {
		err = replaceFile(path, data)
	}
	if err != nil {
		return fmt.Errorf("save profile %s: %w", path, err)
	}
	return nil
}

func (p *Profile) encode() ([]byte, error) {
	if err := p.validate(); err != nil {
		return nil, err
	}
	data, err := json.MarshalIndent(p, "", "\t")
	return append(data, '\n'), err
}

// CheckSave returns the error that Save would meet in making a file for path.
func CheckSave(path string) error {
	f, _, err := createBeside(path)
	if err != nil {
		return fmt.Errorf("save profile %s: %w", path, err)
	}
	return errors.Join(f.Close(), os.Remove(f.Name()))
}

// createBeside makes an empty file that can be renamed to what path leads to.
func createBeside(path string) (f *os.File, target string, err error) {
	if target, err = filepath.EvalSymlinks(path); err != nil {
		target = path
	}
	if info, err := os.Stat(target); err == nil && !info.Mode().IsRegular() {
		return nil, "", errors.New("it exists and is not a regular file")
	}
	dir := filepath.Dir(target)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, "", err
	}
	f, err = os.CreateTemp(dir, "."+filepath.Base(target)+"-*")
	return f, target, err
}

func replaceFile(path string, data []byte) error {
	f, path, err := createBeside(path)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Chmod(0o644), f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		os.Remove(f.Name())
	}
	return err
}
