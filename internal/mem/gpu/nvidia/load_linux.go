//go:build amd64 || arm64

package nvidia

import "github.com/ebitengine/purego"

func (a *api) load() error {
	library, err := purego.Dlopen("libcuda.so.1", purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return err
	}
	var version int32
	for _, s := range a.symbols() {
		if s.since > version {
			continue
		}
		at, err := purego.Dlsym(library, s.name)
		if err != nil {
			return err
		}
		if purego.RegisterFunc(s.to, at); version == 0 {
			a.version(&version)
		}
	}
	return nil
}
