//go:build !unix

package pmi

import "errors"

func handedDown(int) bool { return false }

func inherit(int) (Conn, error) { return nil, errors.ErrUnsupported }
