package shmem

import "github.com/weft-hpc/weft"

// shareAreas gives the members on each host an exchange area. On entry t.leaderOf says
// who should be able to share one. A member that cannot map it, because shm is
// not allowed or descriptors have run out, becomes its own leader and uses messages.
//
//	member              leader
//	       -- hello -->
//	       <-- key ----
//	       -- apart? ->         the leaders pool the answers
//	       <- answers -
func (t *Team) shareAreas() error {
	b := &exchangeArea{team: t, ranks: t.groupOf(func(rank int) bool { return t.leaderOf[rank] == t.leaderOf[t.rank] }).ranks}
	b.links = make([]*weft.Endpoint, len(b.ranks))
	apart := make([]byte, len(t.members))
	setUp := b.follow
	if t.leads(t.rank) {
		setUp = b.lead
	}
	memory, err := setUp(apart)
	if err != nil {
		return err
	}
	for rank := range apart {
		if apart[rank] != 0 {
			t.leaderOf[rank] = rank
		}
	}
	if memory != nil {
		b.lay(memory, func(rank int) bool { return apart[rank] == 0 })
	}
	if memory == nil || len(b.ranks) == 1 {
		b.release()
	} else {
		t.area = b
	}
	return nil
}

func (b *exchangeArea) lead(apart []byte) (memory []byte, err error) {
	t := b.team
	var key []byte
	if len(b.ranks) > 1 {
		if region, err := t.pe.worker.Alloc(areaBytes(len(b.ranks)), weft.RemoteAll); err == nil {
			b.region, memory, key = region, region.Bytes(), region.Key()
			for i := range b.ranks {
				bellAt(memory[i*bellSize:]).Store(bellQuiet)
			}
		}
	}
	for i := 1; i < len(b.ranks); i++ {
		hello, err := b.recv(i, nil)
		if err != nil {
			return nil, err
		}
		b.links[i] = hello.From
		if err := b.send(i, key); err != nil {
			return nil, err
		}
	}
	for i := 1; i < len(b.ranks); i++ {
		if _, err := b.recv(i, apart[b.ranks[i]:][:1]); err != nil {
			return nil, err
		}
	}
	leaders := t.groupOf(t.leads)
	if err := leaders.reduce(apart, 1, overlay); err != nil {
		return nil, err
	}
	for i := 1; i < len(b.ranks); i++ {
		if err := b.send(i, apart); err != nil {
			return nil, err
		}
	}
	return memory, nil
}

func (b *exchangeArea) follow(apart []byte) (memory []byte, err error) {
	const maxKey = 4 << 10
	pe, leader := b.team.pe, b.team.WorldRank(b.ranks[0])
	if b.links[0], err = pe.dial(leader); err != nil {
		return nil, pe.blame(leader, err)
	}
	if err := b.send(0, nil); err != nil {
		return nil, err
	}
	key := make([]byte, maxKey)
	status, err := b.recv(0, key)
	if err != nil {
		return nil, err
	}
	answer := []byte{1}
	if remote, err := b.links[0].Open(pe.ctx, key[:status.Len]); err == nil {
		b.remote = remote
		if mapped, ok := remote.Bytes(); ok && len(mapped) == areaBytes(len(b.ranks)) {
			memory, answer[0] = mapped, 0
		}
	}
	if err := b.send(0, answer); err != nil {
		return nil, err
	}
	_, err = b.recv(0, apart)
	return memory, err
}

// leave ends the area once nobody reads it any more.
func (b *exchangeArea) leave() error {
	defer b.release()
	if b.me != 0 {
		return b.send(0, nil)
	}
	for i := 1; i < len(b.ranks); i++ {
		if _, err := b.recv(i, nil); err != nil {
			return err
		}
	}
	return nil
}

// release fails only where the worker has closed these already.
func (b *exchangeArea) release() {
	if b.region != nil {
		_ = b.region.Close()
	}
	if b.remote != nil {
		_ = b.remote.Close()
	}
}

func (b *exchangeArea) send(i int, data []byte) error {
	t, to := b.team, b.team.members[b.ranks[i]]
	return t.pe.blame(to.world, b.links[i].Send(t.pe.ctx, tag(to.id, channelArea, t.pe.rank), data))
}

func (b *exchangeArea) recv(i int, buf []byte) (weft.Status, error) {
	t, from := b.team, b.team.WorldRank(b.ranks[i])
	status, err := t.pe.worker.Recv(t.pe.ctx, weft.Match{Tag: tag(t.members[t.rank].id, channelArea, from)}, buf)
	return status, t.pe.blame(from, err)
}
