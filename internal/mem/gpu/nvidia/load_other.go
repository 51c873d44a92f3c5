//go:build !linux || !(amd64 || arm64)

package nvidia

import "errors"

func (a *api) load() error {
	_ = a.symbols // which only Linux looks up
	return errors.New("weft loads it only on Linux, for amd64 and arm64")
}
