package release

import (
	"errors"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestCallsAreUnsupported(t *testing.T) {
	withdrawals.against(t, func(t *testing.T, s testbed.Side) {
		_, err := s.E.Call(s.Ctx, 1, nil, []byte("hello"), nil)
		testbed.Want(t, err, errors.ErrUnsupported)
		_, err = s.E.StartCall(1, nil, weft.Bytes(make([]byte, 1<<20)), weft.Buffer{}).Wait(s.Ctx)
		testbed.Want(t, err, errors.ErrUnsupported)
		withdrawals.run(s) // the endpoint is none the worse
	})
}
