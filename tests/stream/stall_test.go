package stream

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// stalledWriter writes to a reader that stands still, says how much went, and exits as soon as any Close returns.
var stalledWriter = testbed.NewBareRole("stalled writer", func(p *testbed.Peer) {
	conn, err := p.W.DialConn(p.Ctx, p.Hear())
	testbed.Check(p.T, err)
	p.Say("connected")
	p.Hear()
	testbed.Check(p.T, conn.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
	n, err := conn.Write(make([]byte, beyondWindow))
	testbed.Want(p.T, err, os.ErrDeadlineExceeded)
	testbed.Check(p.T, conn.SetWriteDeadline(time.Time{}))
	p.Say(n)
	var closers sync.WaitGroup
	for range p.Int(0) {
		closers.Go(func() {
			if err := conn.Close(); !errors.Is(err, net.ErrClosed) {
				testbed.Check(p.T, err)
			}
			os.Exit(0)
		})
	}
	closers.Wait()
})

// stalledReader counts what arrives. It writes too, since bytes that reach a socket after its process has gone draw a reset.
var stalledReader = testbed.NewBareRole("stalled reader", func(p *testbed.Peer) {
	l, err := p.W.ListenConn("127.0.0.1:0")
	testbed.Check(p.T, err)
	p.Say(l.Addr())
	conn, err := l.Accept()
	testbed.Check(p.T, err)
	p.Say("accepted")
	p.Hear()
	_, _ = conn.Write([]byte{1}) // The writer may have left.
	n, _ := io.Copy(io.Discard, conn)
	p.Say(n)
})

func TestWhatATimedOutWriteReportsArrives(t *testing.T) {
	rig.NeedLinux(t)
	links := []testbed.Transport{testbed.Shm, testbed.TCP, testbed.TLS}
	testbed.ForEach(t, links, func(t *testing.T, tr testbed.Transport) {
		for closers := 1; closers <= 2; closers++ {
			reader, writer := stalledReader.Launch(t, tr, "", rig.Options{}), stalledWriter.Launch(t, tr, "", testbed.Args(closers))
			writer.Say(reader.Hear())
			writer.Expect("connected")
			reader.Expect("accepted")
			reader.Freeze()
			writer.Say("write")
			written := writer.Hear()
			time.Sleep(50 * time.Millisecond)
			reader.Resume()
			reader.Say("read")
			reader.Expect(written)
			writer.Wait()
		}
	})
}
