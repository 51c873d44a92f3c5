package perf

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

const (
	driverRole    = "driver"
	responderRole = "responder"
)

func init() {
	child.Register(driverRole, playDriver)
	child.Register(responderRole, playResponder)
}

// A Setup says how to start the processes. What it leaves out, they take from
// the WEFT_ variables.
type Setup struct {
	Transport  string   // the one to use, or a list to choose from
	Protocol   string   // the one to prefer
	CPUs       []int    // if set, the driver's core and the responder's; one core serves for both
	Env        []string // further entries for their environment
	Connect    string   // if set, the address of a responder that is already listening
	Insecure   bool     // as in weft.Config
	Encrypt    bool     // likewise
	CPUProfile string   // if set, each process writes a profile to this name plus ".driver" or ".responder"
}

// A briefing is the first thing that a child hears.
type briefing struct {
	Transports []string
	Secret     []byte
	Insecure   bool
	Encrypt    bool
	Address    string // to listen at, or to dial
}

// start runs one role. It returns once the child has listened or connected,
// with the responder's address or the driver's transport.
func (s Setup) start(ctx context.Context, role, address string, secret []byte) (*child.Process, string, error) {
	opts := child.Options{CPU: child.AnyCPU, Env: slices.Clone(s.Env)}
	if len(s.CPUs) > 0 {
		opts.CPU = s.CPUs[0]
		if role == responderRole {
			opts.CPU = s.CPUs[len(s.CPUs)-1]
		}
	}
	if s.Protocol != "" {
		opts.Env = append(opts.Env, config.EnvProtocol+"="+s.Protocol)
	}
	if s.CPUProfile != "" {
		opts.CPUProfile = s.CPUProfile + "." + role
	}
	p, err := child.Start(role, opts)
	if err != nil {
		return nil, "", err
	}
	var answer string
	if err := p.Call(ctx, briefing{config.ParseList(s.Transport), secret, s.Insecure, s.Encrypt, address}, &answer); err != nil {
		p.Close()
		return nil, "", err
	}
	return p, answer, nil
}

// A Pair is a driver process connected to a responder.
type Pair struct {
	driver    *child.Process
	responder *child.Process // nil if it runs elsewhere
}

// Start starts a driver and, unless s.Connect names one, its responder.
func Start(ctx context.Context, s Setup) (*Pair, error) {
	var p Pair
	var secret []byte
	var err error
	address := s.Connect
	if address == "" {
		secret = []byte(rand.Text()) // Keeps this host's other users out.
		if p.responder, address, err = s.start(ctx, responderRole, "127.0.0.1:0", secret); err != nil {
			return nil, err
		}
	}
	if p.driver, _, err = s.start(ctx, driverRole, address, secret); err != nil {
		p.Close()
		return nil, err
	}
	return &p, nil
}

// Run makes one run. If it fails for any reason but a bad Spec, the Pair can only be closed.
func (p *Pair) Run(ctx context.Context, spec Spec) (Result, error) {
	var result Result
	spec, err := spec.resolve()
	if err != nil {
		return result, err
	}
	if err := p.driver.Call(ctx, spec, &result); err != nil {
		return result, fmt.Errorf("%s of %s: %w", spec.Test, config.FormatSize(int64(spec.Size)), err)
	}
	return result, nil
}

// Close ends the processes and waits for them.
func (p *Pair) Close() error {
	var errs []error
	for _, process := range []*child.Process{p.driver, p.responder} {
		if process != nil {
			errs = append(errs, process.Close())
		}
	}
	return errors.Join(errs...)
}

// Listen runs a responder at address until ctx ends. It calls ready with the
// address once drivers can connect.
func Listen(ctx context.Context, s Setup, address string, ready func(address string)) error {
	p, address, err := s.start(ctx, responderRole, address, nil)
	if err != nil {
		return err
	}
	defer p.Close()
	ready(address)
	return p.Recv(ctx, new(string)) // It speaks again only to fail.
}

// takeBriefing makes the worker that the parent describes.
func takeBriefing(ctx context.Context, parent *child.Link) (w *weft.Worker, address string, err error) {
	var b briefing
	if err := parent.Recv(ctx, &b); err != nil {
		return nil, "", err
	}
	w, err = weft.NewWorker(weft.Config{Transports: b.Transports, Secret: b.Secret, Insecure: b.Insecure, Encrypt: b.Encrypt})
	return w, b.Address, err
}

func playResponder(ctx context.Context, parent *child.Link) error {
	w, address, err := takeBriefing(ctx, parent)
	if err != nil {
		return err
	}
	defer w.Close()
	ln, err := w.Listen(address)
	if err != nil {
		return err
	}
	if err := parent.Send(ln.Addr().String()); err != nil {
		return err
	}
	return respond(ctx, w, ln)
}

func playDriver(ctx context.Context, parent *child.Link) error {
	w, address, err := takeBriefing(ctx, parent)
	if err != nil {
		return err
	}
	defer w.Close()
	ep, err := w.Dial(ctx, address)
	if err != nil {
		return err
	}
	conn := &connection{worker: w, address: address, ep: ep}
	if err := parent.Send(ep.Transport()); err != nil {
		return err
	}
	for {
		var spec Spec
		if err := parent.Recv(ctx, &spec); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		result, err := conn.drive(ctx, spec)
		if err != nil {
			return err
		}
		if err := parent.Send(result); err != nil {
			return err
		}
	}
}
