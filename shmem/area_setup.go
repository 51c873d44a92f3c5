package shmem

import "github.com/weft-hpc/weft"

// shareAreas gives the members on each host an exchange area. On entry t.leaderOf says
// who should be able to share one. A member that cannot map it, because shm is
// not allowed or descriptors have run out, becomes its own leader and uses messages.
//
//	member              leader
//	       -- key? --->
//	       <-- key ----
//	       -- apart? ->         the leaders pool the answers
//	       <- answers -
func (t *Team) shareAreas() error {
	a := &exchangeArea{team: t, ranks: t.groupOf(func(rank int) bool { return t.leaderOf[rank] == t.leaderOf[t.rank] }).ranks}
	apart := make([]byte, len(t.members))
	setUp := a.join
	if t.leads(t.rank) {
		setUp = a.lead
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
		a.lay(memory, func(rank int) bool { return apart[rank] == 0 })
	}
	if memory == nil || len(a.ranks) == 1 {
		a.release()
	} else {
		t.area = a
	}
	return nil
}

func (a *exchangeArea) lead(apart []byte) (memory []byte, err error) {
	t := a.team
	var key []byte
	if len(a.ranks) > 1 {
		if region, err := t.pe.worker.Alloc(areaBytes(len(a.ranks)), weft.RemoteAll); err == nil {
			a.region, memory, key = region, region.Bytes(), region.Key()
			for i := range a.ranks {
				elementsOf[seat](memory)[i].Store(bellQuiet)
			}
		}
	}
	for i := 1; i < len(a.ranks); i++ {
		// The members have dialled, all at once, by the time that they ask.
		if _, err := a.recv(i, nil); err != nil {
			return nil, err
		}
		if err := a.send(i, key); err != nil {
			return nil, err
		}
	}
	for i := 1; i < len(a.ranks); i++ {
		if _, err := a.recv(i, apart[a.ranks[i]:][:1]); err != nil {
			return nil, err
		}
	}
	leaders := t.groupOf(t.leads)
	if err := leaders.reduce(apart, 1, BitOr[byte]); err != nil {
		return nil, err
	}
	for i := 1; i < len(a.ranks); i++ {
		if err := a.send(i, apart); err != nil {
			return nil, err
		}
	}
	return memory, nil
}

func (a *exchangeArea) join(apart []byte) (memory []byte, err error) {
	const maxKey = 4 << 10
	pe, leader := a.team.pe, a.team.WorldRank(a.ranks[0])
	link, err := pe.dial(leader)
	if err != nil {
		return nil, pe.blame(leader, err)
	}
	if err := a.send(0, nil); err != nil {
		return nil, err
	}
	key := make([]byte, maxKey)
	status, err := a.recv(0, key)
	if err != nil {
		return nil, err
	}
	answer := []byte{1}
	if remote, err := link.Open(pe.ctx, key[:status.Len]); err == nil {
		a.remote = remote
		if mapped, ok := remote.Bytes(); ok && len(mapped) == areaBytes(len(a.ranks)) {
			memory, answer[0] = mapped, 0
		}
	}
	if err := a.send(0, answer); err != nil {
		return nil, err
	}
	_, err = a.recv(0, apart)
	return memory, err
}

// leave returns once this member may release the area: for the leader, when nobody reads it any more.
func (a *exchangeArea) leave() error {
	if a.me != 0 {
		return a.send(0, nil)
	}
	for i := 1; i < len(a.ranks); i++ {
		if _, err := a.recv(i, nil); err != nil {
			return err
		}
	}
	return nil
}

// release fails only where the worker has closed these already.
func (a *exchangeArea) release() {
	if a.region != nil {
		_ = a.region.Close()
	}
	if a.remote != nil {
		_ = a.remote.Close()
	}
}

func (a *exchangeArea) send(i int, data []byte) error {
	t, to := a.team, a.team.members[a.ranks[i]]
	ep, err := t.pe.dial(to.world)
	if err == nil {
		err = ep.Send(t.pe.ctx, tag(to.id, channelArea, t.pe.rank), data)
	}
	return t.pe.blame(to.world, err)
}

func (a *exchangeArea) recv(i int, buf []byte) (weft.Status, error) {
	t, from := a.team, a.team.WorldRank(a.ranks[i])
	status, err := t.pe.worker.Recv(t.pe.ctx, weft.Match{Tag: tag(t.members[t.rank].id, channelArea, from)}, buf)
	return status, t.pe.blame(from, err)
}
