package api_test

import (
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

const burstOfMore = 150

var burstySender = testbed.NewRole("bursty-sender", func(p *testbed.Peer) {
	for round := range 20 {
		for i := range burstOfMore - round {
			p.E.StartSend(1, weft.Bytes(word(i)), weft.More)
		}
		p.Hear() // It makes no call of weft until all have arrived.
	}
})

func TestSendsWithMoreLeaveByThemselves(t *testing.T) {
	testbed.ForEachAcross(t, func(t *testing.T, tr transport) {
		s, child := burstySender.Start(t, tr)
		for round := range 20 {
			for i := range burstOfMore - round {
				equal(t, "message", wordAt(s.Recv(1)), i)
			}
			child.Say("arrived")
		}
		child.Wait()
	})
}
