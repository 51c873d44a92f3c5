package msg

import (
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/wire"
)

// Notify sends an active message without data for another operation, which holds
// the lock. It calls done once, perhaps before it returns, and otherwise returns
// what can cancel the message until then.
func (e *Messages) Notify(id uint16, header []byte, done func(error)) progress.Owner {
	if e.sendActiveNow(id, header, nil, 0) {
		e.conn.FlushSoon()
		done(nil)
		return nil
	}
	s := e.newSend(wire.Active, uint64(id), len(header), layout.Buffer{}, 0)
	if s.Done() {
		err := s.Err()
		s.Free()
		done(err)
		return nil
	}
	s.ended = done
	s.copyHeader(0, header)
	s.submit()
	if s.ended == nil {
		return nil
	}
	return s
}
