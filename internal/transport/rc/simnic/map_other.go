//go:build !unix

package simnic

import "errors"

func mapFile(int, int) (b []byte, unmap func(), err error) { return nil, nil, errors.ErrUnsupported }
