package protocols_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// sink receives messages of a size, and answers each, until it gets an empty one.
var sink = testbed.NewRole("sink", func(p *testbed.Peer) {
	buf := make([]byte, p.Int(0))
	for {
		n, err := p.E.Recv(p.Ctx, tagData, buf)
		if check(p.T, err); n == 0 {
			return
		}
		p.Send(tagControl, nil)
	}
})

// BenchmarkColumn sends a column of a matrix of float64 to another process, and
// waits for an answer. The two ways alternate, since the host's speed drifts.
func BenchmarkColumn(b *testing.B) {
	const columns = 40
	for _, tr := range testbed.Selected(testbed.Shm, testbed.TCP) {
		for _, rows := range []int{16, 128, 1000, 10_000, 100_000} {
			b.Run(fmt.Sprintf("%s/rows=%d", tr.Name, rows), func(b *testing.B) {
				s, child := sink.Start(b, tr, 8*rows)
				matrix, packed := make([]float64, rows*columns), make([]float64, rows)
				for i := range matrix {
					matrix[i] = float64(i)
				}
				alternate(b, 1+20_000/rows, func(buf weft.Buffer) error {
					if _, err := s.E.StartSend(tagData, buf).Wait(s.Ctx); err != nil {
						return err
					}
					_, err := s.E.Recv(s.Ctx, tagControl, nil)
					return err
				}, func() weft.Buffer {
					return weft.Strided(matrix[3:], 1, columns, rows)
				}, func() weft.Buffer {
					for i := range packed {
						packed[i] = matrix[i*columns+3]
					}
					return weft.Slice(packed)
				})
				s.Send(tagData, nil)
				child.Wait()
			})
		}
	}
}

// alternate times batches of each way in turn, and reports the medians.
func alternate(b *testing.B, batch int, send func(weft.Buffer) error, strided, byHand func() weft.Buffer) {
	timeOf := func(describe func() weft.Buffer) float64 {
		start := time.Now()
		for range batch {
			check(b, send(describe()))
		}
		return float64(time.Since(start)) / float64(batch)
	}
	figures := map[string][]float64{}
	for b.Loop() {
		ours, theirs := timeOf(strided), timeOf(byHand)
		for unit, v := range map[string]float64{"strided-ns": ours, "by-hand-ns": theirs, "ratio": ours / theirs} {
			figures[unit] = append(figures[unit], v)
		}
	}
	b.ReportMetric(0, "ns/op")
	for unit, values := range figures {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}
