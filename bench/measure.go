package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A row compares weft with the best of its peers at one kind of work.
type row struct {
	name   string
	group  string // the heading over it
	unit   unit
	target float64 // how many times better than the peer weft should be, or its limit if it is alone; 0: none
	runs   int     // if positive, the most pairs that are worth their time
	probed bool    // the distance between the cores is worth knowing
	curve  string  // the chart on which it is a point at size
	size   int
	until  time.Time // unless zero, when it has had its time

	weft  contender
	peers []contender
}

// A contender is one way to do a row's work.
type contender struct {
	name  string
	needs []string // programs

	// start prepares what the runs share. Its trial is nil if it cannot do this work.
	start func(context.Context, *lab) (trial, error)
}

// A trial makes one short run and returns its figure.
type trial func(context.Context) (float64, error)

func (r row) needs() []string {
	needs := slices.Concat(r.weft.needs, []string{"unshare", "ip"})
	for _, p := range r.peers {
		needs = append(needs, p.needs...)
	}
	return needs
}

func (r row) late() bool { return !r.until.IsZero() && time.Now().After(r.until) }

func grouped(heading string, rows []row) []row {
	for i := range rows {
		rows[i].group = heading
	}
	return rows
}

const (
	// settleTime lets one run's processes stop spinning before the next starts.
	settleTime = 2 * time.Millisecond

	// fewestPairs are made even by a row that has had its time.
	fewestPairs = 3
	// These end what hangs. A row may first have to build its programs.
	rowLimit = 90 * time.Second
	runLimit = 20 * time.Second
)

// A rival is a peer that is being measured.
type rival struct {
	result
	run trial
}

// measure alternates runs of weft and of its peers, and returns the comparison that
// is worst for weft. A virtual machine moves its cores within seconds, so only runs
// that are neighbours in time can be compared, and no earlier choice of peer holds.
func (l *lab) measure(ctx context.Context, r row, pairs int) (_ result, err error) {
	defer unwind(&l.cleanups)
	// What a row starts may serve later ones, so its context ends only if it fails.
	ctx, giveUp := context.WithCancelCause(ctx)
	defer time.AfterFunc(rowLimit, func() { giveUp(fmt.Errorf("the row took more than %v", rowLimit)) }).Stop()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = fmt.Errorf("%w: %w", err, context.Cause(ctx))
		}
	}()
	failed := newResult(r)
	weft, err := r.weft.start(ctx, l)
	if err != nil {
		return failed, fmt.Errorf("weft: %w", err)
	}
	rivals, err := l.startRivals(ctx, r)
	if err != nil {
		return failed, err
	}
	if r.runs > 0 {
		pairs = min(pairs, r.runs)
	}
	// A round in which the cores moved compares unlike things, so a few are made again.
	for done, spare := 0, pairs/2; done < pairs && (done < fewestPairs || !r.late()); {
		round, err := l.round(ctx, weft, rivals, r.probed)
		if err != nil {
			return failed, err
		}
		if spare > 0 && !r.late() && slices.ContainsFunc(round, func(p pair) bool { return p.Cores == moving }) {
			spare--
			continue
		}
		for i, p := range round {
			rivals[i].Pairs = append(rivals[i].Pairs, p)
		}
		done++
	}
	return slices.MinFunc(rivals, byMedian).result, nil
}

func byMedian(a, b *rival) int { return cmp.Compare(a.score(a.middle()), b.score(b.middle())) }

// startRivals gives a row without peers one rival that has no name and does not run.
func (l *lab) startRivals(ctx context.Context, r row) ([]*rival, error) {
	if r.peers == nil {
		return []*rival{{result: newResult(r)}}, nil
	}
	var rivals []*rival
	for _, p := range r.peers {
		run, err := p.start(ctx, l)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p.name, err)
		}
		if run != nil {
			rivals = append(rivals, &rival{newResult(r), run})
			rivals[len(rivals)-1].Peer = p.name
		}
	}
	if rivals == nil {
		return nil, errors.New("no peer can do this work")
	}
	return rivals, nil
}

// round runs each rival once and weft in the middle, and returns a pair for each rival.
func (l *lab) round(ctx context.Context, weft trial, rivals []*rival, probed bool) ([]pair, error) {
	pairs := make([]pair, len(rivals))
	var ours float64
	var oursAt distance
	for i, r := range rivals {
		var err error
		if i == len(rivals)/2 {
			if ours, oursAt, err = l.runOnce(ctx, weft, probed); err != nil {
				return nil, fmt.Errorf("weft: %w", err)
			}
		}
		if r.run == nil {
			continue
		}
		if pairs[i].Peer, pairs[i].Cores, err = l.runOnce(ctx, r.run, probed); err != nil {
			return nil, fmt.Errorf("%s: %w", r.Peer, err)
		}
	}
	for i := range pairs {
		p := &pairs[i]
		p.Weft, p.Cores = ours, p.Cores.and(oursAt)
		if rivals[i].run != nil && (p.Weft <= 0 || p.Peer <= 0) {
			return nil, fmt.Errorf("a pair gave %v and %v, which have no ratio", p.Weft, p.Peer)
		}
	}
	return pairs, nil
}

func (l *lab) runOnce(ctx context.Context, run trial, probed bool) (float64, distance, error) {
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	if !probed {
		time.Sleep(settleTime)
		figure, err := run(ctx)
		return figure, "", err
	}
	before, err := l.probe()
	if err != nil {
		return 0, "", err
	}
	figure, err := run(ctx)
	if err != nil {
		return 0, "", err
	}
	time.Sleep(settleTime)
	after, err := l.probe()
	return figure, before.and(after), err
}
