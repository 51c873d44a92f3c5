package transporttest

import (
	"bytes"
	"errors"
	"math/rand/v2"

	"github.com/weft-hpc/weft/internal/transport"
)

type listStarter func([]transport.Piece, transport.Registration, transport.Completion) int

// moveList has side a carry out a whole list, and waits until it has taken effect.
func (p *pair) moveList(start listStarter, list []transport.Piece, key transport.Registration) {
	p.Helper()
	p.both(func() error {
		var parts []*completion
		err := p.a.Retry(func() bool {
			c := p.a.completion()
			if n := start(list, key, c); n > 0 {
				list, parts = list[n:], append(parts, c)
			}
			return len(list) == 0
		})
		if err = errors.Join(err, p.a.drain()); err != nil {
			return err
		}
		for _, c := range parts {
			if !c.done || c.err != nil {
				return errors.Join(errors.New("a part of the list has not completed after a drain"), c.err)
			}
		}
		return nil
	}, nil)
}

// testLists moves pieces of many sizes to shuffled places and back, in more calls than one.
func testLists(p *pair) {
	const pieces, place = 300, 512
	rdma, rng := p.rdma(), rand.New(rand.NewPCG(1, 2))
	here, key := p.local(pieces * place)
	there, exposed := p.register(p.b, pieces*place, allRights)
	if n := rdma.PutList(nil, key, p.a.completion()); n != 0 {
		p.Errorf("%d pieces of an empty list were taken", n)
	}
	for _, key := range []transport.Registration{key, nil} {
		var (
			list       []transport.Piece
			sent, want = make([]byte, len(here)), make([]byte, len(there))
		)
		for i, to := range rng.Perm(pieces) {
			data := Pattern(rng.Uint64(), 1+rng.IntN(place))
			copy(sent[i*place:], data)
			copy(want[to*place:], data)
			list = append(list, transport.Piece{Local: here[i*place:][:len(data)], Remote: exposed.Target(there[to*place:])})
		}
		copy(here, sent)
		clear(there)
		if p.moveList(rdma.PutList, list, key); !bytes.Equal(there, want) {
			p.Fatalf("registered %v: the puts left the wrong bytes", key != nil)
		}
		clear(here)
		if p.moveList(rdma.GetList, list, key); !bytes.Equal(here, sent) {
			p.Fatalf("registered %v: the gets brought the wrong bytes", key != nil)
		}
	}
}

// testFenceWrites checks that neither a put nor a get passes a put before a fence.
func testFenceWrites(p *pair) {
	const size = 64
	rdma := p.rdma()
	there, exposed := p.register(p.b, size, allRights)
	at, got := exposed.Target(there), make([]byte, size)
	for round := range uint64(40) {
		p.both(func() (err error) {
			for i := range uint64(3) {
				err = errors.Join(err, p.a.Retry(func() bool { return rdma.Put(Pattern(round+i, size), nil, at, nil) }))
				rdma.Fence()
			}
			return errors.Join(err, p.a.Retry(func() bool { return rdma.Get(got, nil, at, p.a.completion()) }), p.a.drain())
		}, nil)
		if want := Pattern(round+2, size); !bytes.Equal(got, want) || !bytes.Equal(there, want) {
			p.Fatalf("round %d: an operation passed a put before a fence", round)
		}
	}
}
