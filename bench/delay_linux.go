package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

func init() { child.Register(delayRole, playDelay) }

// playDelay makes the two devices of a link, and passes packets between them late.
func playDelay(ctx context.Context, parent *child.Link) error {
	var delay time.Duration
	if err := parent.Recv(ctx, &delay); err != nil {
		return err
	}
	a, err := openTun(linkDevices[0])
	if err != nil {
		return err
	}
	b, err := openTun(linkDevices[1])
	if err != nil {
		return err
	}
	go forward(a, b, delay)
	go forward(b, a, delay)
	if err := parent.Send(struct{}{}); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func openTun(name string) (int, error) {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open /dev/net/tun: %w", err)
	}
	request, err := unix.NewIfreq(name)
	if err != nil {
		return -1, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	return fd, unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
}

// forward runs until its device goes away.
func forward(from, to int, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	const most = 4096 // packets on their way
	flying, spare := make(chan packet, most), make(chan []byte, most+2)
	defer close(flying)
	go func() {
		for p := range flying {
			for wait := time.Until(p.due); wait > 0; wait = time.Until(p.due) {
				span := unix.NsecToTimespec(int64(wait))
				_ = unix.Nanosleep(&span, nil) // time.Sleep would round up to a millisecond.
			}
			_, _ = unix.Write(to, p.data) // A link may lose packets.
			spare <- p.data[:cap(p.data)]
		}
	}()
	for {
		var data []byte
		select {
		case data = <-spare:
		default:
			data = make([]byte, 64*kib)
		}
		n, err := unix.Read(from, data)
		if err == nil {
			flying <- packet{data[:n], time.Now().Add(delay)}
		} else if err != unix.EINTR {
			return
		}
	}
}
