package shm

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
)

const goldenHello = "48 02 08 000102030405060708090a0b0c0d0e0f 1000000000000000 2000000000000000 3000000000000000"

// unprovenVerdict claims everything, with a proof of zeros.
var unprovenVerdict = append([]byte{kindVerdict, 1, 1}, make([]byte, 16)...)

func TestGoldenPackets(t *testing.T) {
	a, b, err := socketPair()
	must(t, err)
	defer a.Close()
	defer b.Close()
	h := &hello{Version: layoutVersion, WordSize: 8, NonceAddr: 0x10, ProbeAddr: 0x20, WritingAddr: 0x30}
	for i := range h.Nonce {
		h.Nonce[i] = byte(i)
	}
	must(t, sendPacket(a, kindHello, h, nil))
	must(t, sendPacket(a, kindVerdict, verdict{Watches: true}, nil))
	for _, want := range []string{goldenHello, "56 00 01 00000000000000000000000000000000"} {
		packet := make([]byte, maxPacket)
		n, err := b.Read(packet)
		if err != nil || !bytes.Equal(packet[:n], unhex(t, want)) {
			t.Errorf("got %x, %v; want %s", packet[:n], err, want)
		}
	}
}

// connectTo connects to a peer that sends two packets and no more. The first
// comes with fd, unless that is negative.
func connectTo(t testing.TB, first, second []byte, fd int) error {
	ours, theirs, err := socketPair()
	must(t, err)
	defer theirs.Close()
	var control []byte
	if fd >= 0 {
		control = unix.UnixRights(fd)
		defer unix.Close(fd)
	}
	_, _, err = theirs.WriteMsgUnix(first, control, nil)
	must(t, err)
	_, err = theirs.Write(second)
	must(t, errors.Join(err, theirs.CloseWrite()))
	link, err := Connect(context.Background(), ours, true, nil)
	if err == nil {
		defer link.Close()
		if link.Caps().PeerRead {
			t.Error("a peer that never showed its nonce is taken to be readable")
		}
		if link.Caps().PeerWrite {
			t.Error("a peer is taken at its word that it can reach this process")
		}
	}
	return err
}

func memfd(t testing.TB, size, seals int) int {
	fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	must(t, err)
	must(t, unix.Ftruncate(fd, int64(size)))
	_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	must(t, err)
	return fd
}

func TestBadHello(t *testing.T) {
	rig.CheckLeaks(t)
	good, verdict := unhex(t, goldenHello), unprovenVerdict
	ring := func() int { return memfd(t, segmentSize, sizeSeals) }
	for name, c := range map[string]struct{ got, want error }{
		"good":          {connectTo(t, good, verdict, ring()), nil},
		"more fields":   {connectTo(t, append(good[:len(good):len(good)], 1, 2, 3), verdict, ring()), nil},
		"short":         {connectTo(t, good[:20], verdict, ring()), transport.ErrProtocol},
		"other version": {connectTo(t, append([]byte{kindHello, 9}, good[2:]...), verdict, ring()), transport.ErrVersion},
		"no ring":       {connectTo(t, good, verdict, -1), transport.ErrProtocol},
		"unsealed ring": {connectTo(t, good, verdict, memfd(t, segmentSize, 0)), transport.ErrProtocol},
		"small ring":    {connectTo(t, good, verdict, memfd(t, 4096, sizeSeals)), transport.ErrProtocol},
		"two hellos":    {connectTo(t, good, good, ring()), transport.ErrProtocol},
		"no verdict":    {connectTo(t, good, nil, ring()), transport.ErrPeerLost},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("%s: %v, want %v", name, c.got, c.want)
		}
	}
}

func TestConnectToSilence(t *testing.T) {
	rig.CheckLeaks(t)
	ours, theirs, err := socketPair()
	must(t, err)
	defer theirs.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := Connect(ctx, ours, true, nil); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the context's error", err)
	}
}

func FuzzHello(f *testing.F) {
	f.Add(unhex(f, goldenHello), unprovenVerdict)
	f.Add([]byte("Fno room"), []byte{})
	f.Fuzz(func(t *testing.T, first, second []byte) {
		if len(first) > 2*maxPacket || len(second) > 2*maxPacket || len(first) > 19 && bytes.Count(first[3:19], first[3:4]) > 8 {
			t.Skip("too long for a socket, or a nonce that memory may hold by chance")
		}
		err := connectTo(t, first, second, memfd(t, segmentSize, sizeSeals))
		if err == nil && (first[0] != kindHello || second[0] != kindVerdict) {
			t.Errorf("connected after %x and %x", first, second)
		}
	})
}
