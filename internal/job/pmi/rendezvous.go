package pmi

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
)

// The variables that PyTorch's launchers and Kubernetes' training jobs set.
const (
	envWorldRank  = "RANK"
	envWorldSize  = "WORLD_SIZE"
	envMasterAddr = "MASTER_ADDR"
	envMasterPort = "MASTER_PORT"

	defaultMasterPort = 29500
)

const (
	// startTime bounds the wait for the other ranks, whose hosts may have an image to fetch.
	startTime = 10 * time.Minute

	// warnTime is when a rank says what it is still waiting for.
	warnTime = 30 * time.Second

	// lingerTime is how long rank 0 serves a failed job, so that the others learn why.
	lingerTime = time.Second

	// A rank sends its rank and size with this tag. Once all have, or one was wrong,
	// rank 0 answers each with the reason for refusing, which is empty if all is well.
	tagJoin   = 0
	joinSize  = 8
	maxReason = 512
)

// A rendezvous forms a job out of processes that were started separately. Rank 0
// hosts the PMI server, and the others reach it over weft's streams, which
// authenticate both sides.
type rendezvous struct {
	rank, size int
	host, port string
	bind       string // where rank 0 listens
	cfg        weft.Config
}

// HasSecret reports whether cfg or the environment gives a worker its secret.
func HasSecret(cfg weft.Config) bool {
	return len(cfg.Secret) > 0 || config.Env(config.EnvSecret) != "" || config.Env(config.EnvSecretFile) != ""
}

// Loopback returns an address of the loopback interface, which may have only IPv6.
func Loopback() string {
	probe, err := net.ListenPacket("udp4", "127.0.0.1:0")
	if err != nil {
		return "::1"
	}
	probe.Close()
	return "127.0.0.1"
}

func rendezvousFromEnvironment(cfg weft.Config) (r rendezvous, err error) {
	if r.size, err = number(envWorldSize, 1, MaxSize); err != nil {
		return r, err
	}
	if r.rank, err = number(envWorldRank, 0, r.size-1); err != nil {
		return r, err
	}
	port, err := meetingPort()
	if err != nil {
		return r, err
	}
	r.port = strconv.Itoa(port)
	if r.host, err = config.ParseHost(config.Env(envMasterAddr)); err != nil {
		return r, fmt.Errorf("%s: %w; a port belongs in %s", envMasterAddr, err, envMasterPort)
	}
	// Rank 0 listens on every interface unless it is given a loopback address in figures. The host may be a
	// service's, which no interface has, and Kubeflow tells rank 0 "localhost" while the others get its name.
	if ip, err := netip.ParseAddr(r.host); err == nil && ip.IsLoopback() {
		r.bind = r.host
	}
	if r.host == "localhost" {
		r.host = Loopback()
	}
	if !HasSecret(cfg) {
		return r, fmt.Errorf("a job that meets at %s needs the same secret on every rank: set %s, %s or Config.Secret",
			envMasterAddr, config.EnvSecret, config.EnvSecretFile)
	}
	r.cfg = cfg
	r.cfg.Transports = []string{"tcp"} // A few lines of text are worth no queue pair.
	return r, nil
}

func meetingPort() (port int, err error) {
	const highest = 1<<16 - 1
	if config.Env(config.EnvMasterPort) != "" {
		return number(config.EnvMasterPort, 1, highest)
	}
	port = defaultMasterPort
	if config.Env(envMasterPort) != "" {
		port, err = number(envMasterPort, 1, highest)
	}
	if taken, _ := config.ParseSwitch(config.Env("TORCHELASTIC_USE_AGENT_STORE")); taken {
		port++ // torchrun says that it listens on MASTER_PORT itself.
	}
	return port, err
}

func (r rendezvous) join(ctx context.Context) (Launcher, error) {
	worker, err := weft.NewWorker(r.cfg)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startTime, fmt.Errorf("gave up after %v", startTime))
	defer cancel()
	m := &member{worker: worker, served: make(chan struct{})}
	if r.rank == 0 {
		m.Client, err = r.serve(ctx, worker, m.served)
	} else {
		m.Client, err = r.connect(ctx, worker)
		close(m.served)
	}
	if err != nil {
		_ = worker.Close() // The first error says more.
		return nil, fmt.Errorf("meeting at %s (%s, %s): %w", net.JoinHostPort(r.host, r.port), envMasterAddr, envMasterPort, err)
	}
	return m, nil
}

func (r rendezvous) log() *slog.Logger { return cmp.Or(r.cfg.Logger, slog.Default()) }

// serve starts the server once all ranks have come, and closes served when they have all left.
func (r rendezvous) serve(ctx context.Context, worker *weft.Worker, served chan<- struct{}) (*Client, error) {
	listener, err := worker.Listen(net.JoinHostPort(r.bind, r.port))
	if err != nil {
		return nil, fmt.Errorf("%w; %s sets another port", err, config.EnvMasterPort)
	}
	defer listener.Close()
	ranks, err := r.gather(ctx, worker)
	for _, ep := range ranks {
		answer(ep, err)
	}
	if err != nil {
		return nil, err
	}
	// There is nobody to kill the ranks on an abort. They find the caller lost instead.
	server := NewServer(r.size, func(int, int) {})
	var serving sync.WaitGroup
	for rank, ep := range ranks {
		serving.Go(func() {
			defer ep.Close()
			_ = server.Serve(rank, ep.Conn()) // Whatever the error, the rank has left.
		})
	}
	go func() {
		serving.Wait()
		close(served)
	}()
	return server.Connect(ctx, 0)
}

// gather waits for the other ranks, and returns those that came.
func (r rendezvous) gather(ctx context.Context, worker *weft.Worker) (map[int]*weft.Endpoint, error) {
	ranks := make(map[int]*weft.Endpoint)
	warning := time.AfterFunc(warnTime, func() {
		r.log().Warn("still waiting for the other ranks", envWorldSize, r.size, "port", r.port)
	})
	defer warning.Stop()
	for len(ranks) < r.size-1 {
		var hello [joinSize]byte
		status, err := worker.Recv(ctx, weft.Match{Tag: tagJoin}, hello[:])
		if ctx.Err() != nil {
			missing := 1
			for ranks[missing] != nil {
				missing++
			}
			return ranks, fmt.Errorf("%d of %d ranks have not come, such as rank %d: %w", r.size-1-len(ranks), r.size, missing, context.Cause(ctx))
		}
		if err != nil || status.Len != joinSize {
			continue // It has the secret, but is some other program.
		}
		rank, size := int(binary.LittleEndian.Uint32(hello[:])), int(binary.LittleEndian.Uint32(hello[4:]))
		switch {
		case size != r.size || rank < 1 || rank >= size:
			err = fmt.Errorf("%s is %d on rank 0, but %d on rank %d", envWorldSize, r.size, size, rank)
		case ranks[rank] != nil && ranks[rank].Err() == nil:
			err = fmt.Errorf("two processes have %s=%d", envWorldRank, rank)
		}
		if err != nil {
			answer(status.From, err)
			return ranks, err
		}
		ranks[rank] = status.From // This may replace a process that was restarted.
	}
	return ranks, nil
}

func answer(ep *weft.Endpoint, refusal error) {
	var reason []byte
	if refusal != nil {
		reason = []byte(refusal.Error())
	}
	// A rank that is gone is noticed at the first barrier.
	_ = ep.Send(context.Background(), tagJoin, reason[:min(len(reason), maxReason)])
}

func (r rendezvous) connect(ctx context.Context, worker *weft.Worker) (*Client, error) {
	ep, err := r.dial(ctx, worker)
	if err != nil {
		return nil, err
	}
	hello := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, uint32(r.rank)), uint32(r.size))
	if err := ep.Send(ctx, tagJoin, hello); err != nil {
		return nil, err
	}
	reason := make([]byte, maxReason)
	n, err := ep.Recv(ctx, tagJoin, reason)
	if err != nil {
		return nil, fmt.Errorf("waiting for the other ranks: %w", cmp.Or(context.Cause(ctx), err))
	}
	if n > 0 {
		return nil, errors.New(string(reason[:n]))
	}
	return NewClient(ctx, ep.Conn(), r.rank, r.size)
}

// dial keeps trying, since rank 0 may not have started, nor even have a name yet.
func (r rendezvous) dial(ctx context.Context, worker *weft.Worker) (*weft.Endpoint, error) {
	const minPause, maxPause = 5 * time.Millisecond, time.Second
	start, warned := time.Now(), false
	for pause := minPause; ; pause = min(pause+pause/2, maxPause) {
		ep, err := worker.Dial(ctx, net.JoinHostPort(r.host, r.port))
		if err == nil || errors.Is(err, weft.ErrAuth) || errors.Is(err, weft.ErrVersion) {
			return ep, err
		}
		if !warned && time.Since(start) > warnTime {
			warned = true
			r.log().Warn("still trying to reach rank 0", "error", err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, fmt.Errorf("rank 0 does not answer: %w (%w)", context.Cause(ctx), err)
		}
	}
}

// A member is the Launcher of a job that met at a rendezvous.
type member struct {
	*Client
	worker  *weft.Worker
	served  chan struct{} // closed once no other rank needs this one's server
	closing sync.Once
}

// Finalize has nothing left to do.
func (m *member) Finalize(context.Context) error { return nil }

// StandAside ends the meeting, whose connections would only time out while a rank rests in a debugger.
func (m *member) StandAside(ctx context.Context) error {
	defer m.Close()
	if err := m.Client.Finalize(ctx); err != nil {
		return err
	}
	select {
	case <-m.served:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *member) Close() {
	m.closing.Do(func() {
		m.Client.Close()
		select {
		case <-m.served:
		case <-time.After(lingerTime):
		}
		_ = m.worker.Close() // The job is over either way.
	})
}
