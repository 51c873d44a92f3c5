package shmem

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/job/pmi"
)

// Init joins the job of the launcher that started this process, and returns when
// every PE has. A process that no launcher started is a job of one, and so is a
// program that a PE starts. Under a launcher that Init cannot talk to, such as plain
// srun, it fails and says what to do.
//
// Open MPI's mpirun and `srun --mpi=pmix` need a blank import of package
// [github.com/weft-hpc/weft/shmem/pmix]. Processes that were started separately find
// each other through RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, and need a secret.
//
// ctx bounds the whole job, not only this call: once it ends, every call on this
// PE returns its error, and the other PEs count this one as lost.
//
// cfg configures the PE's worker. Unless it or the environment gives a secret,
// rank 0 makes one and shares it through the launcher. A job on one host listens
// on loopback only.
//
// A process can join its launcher's job once. It must call [PE.Close] before it exits.
func Init(ctx context.Context, cfg weft.Config) (*PE, error) {
	launcher, err := pmi.Join(ctx, cfg)
	if errors.Is(err, pmi.ErrAlone) {
		launcher, err = pmi.NewServer(1, func(int, int) {}).Connect(ctx, 0)
	}
	if err != nil {
		return nil, named("Init", err)
	}
	pe, err := join(ctx, cfg, launcher, whereabouts(), usableCores(), os.Exit)
	return pe, named("Init", err)
}

// whereabouts is the same for processes that reach each other over loopback.
// Its first line is the same for those on one machine.
func whereabouts() string {
	// Each part is missing on some systems, and the rest must then do.
	name, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	network, _ := os.Readlink("/proc/self/ns/net")
	return strings.TrimSpace(string(boot)) + "\n" + name + " " + network
}

// What PEs publish through the launcher. A rank follows the keys that end in a dash.
const (
	keyPlace   = "weft-place-"
	keyPlan    = "weft-plan"
	keyAddress = "weft-address-"
	keyProblem = "weft-problem-"
	keyVerdict = "weft-verdict"

	// nothing stands for no address and no problem, since a launcher may wait for a value that is missing.
	nothing = "-"
)

// A situation is what each PE tells rank 0 of itself.
type situation struct {
	Place     string
	Namespace uint64 // of its process id; zero if that is unknown
	Debugged  bool
	Cores     []uint64 // a bit for each that it may run on
}

// A plan is what rank 0 tells the others before anybody listens.
type plan struct {
	Version int
	Secret  string
	Hosts   []int // for each rank, the lowest rank in the same place

	PerCore []int // for each rank, the most PEs on a core of its machine if they are evenly spread

	InSight  bool // the PEs can see the state of each other's processes
	Debugged bool // some PE runs under a debugger
}

// planVersion changes with anything that PEs must agree on: tags, layouts and algorithms.
const planVersion = 4

// A contact is how a PE is reached.
type contact struct {
	Rank    int
	Address string
	PID     int
}

// join is Init for a PE that runs in the given place, on the given cores if it is a process.
func join(ctx context.Context, cfg weft.Config, launcher pmi.Launcher, place string, cores []uint64, exit func(int)) (*PE, error) {
	rank, size := launcher.Place()
	pe := &PE{rank: rank, size: size, launcher: launcher, exit: exit, peers: make([]peer, size)}
	pe.given = ctx
	pe.ctx, pe.cancel = context.WithCancelCause(ctx)
	useDevice, badSetting := deviceAtomicsAllowed()
	if err := pe.meet(cfg, situation{place, pidNamespace(), debugged(), cores}, badSetting); err != nil {
		pe.release()
		return nil, err
	}
	err := launcher.StandAside(ctx)
	if err == nil {
		err = pe.watchTree()
	}
	if err == nil {
		err = pe.shareContacts()
	}
	if err == nil {
		err = pe.formTeams()
	}
	if err == nil {
		pe.waiter.settle(pe.host.Size() == pe.size, cores == nil)
		err = pe.chooseAtomics(useDevice)
	}
	if err != nil {
		pe.fail(pe.rank, err.Error())
		pe.release()
		return nil, err
	}
	pe.watchForStops()
	if !pe.waiter.allMapped {
		pe.every(inquiryTime, pe.inquire)
	}
	return pe, nil
}

// meet is the part of joining that needs the launcher, and ends with the tree connected. Only rank 0
// reads what every PE has published. A PE that has a problem goes through all the steps, and then
// all fail: one that simply left would leave the others waiting under some launchers.
func (pe *PE) meet(cfg weft.Config, mine situation, problem error) error {
	own := func(key string, value []byte) error {
		return pe.launcher.Put(pe.ctx, key+strconv.Itoa(pe.rank), value)
	}
	for _, step := range []func() error{
		func() error {
			text, _ := json.Marshal(mine)
			return own(keyPlace, text)
		},
		pe.publishPlan,
		func() error {
			if problem == nil {
				problem = pe.listen(cfg)
			}
			return own(keyAddress, []byte(cmp.Or(pe.peers[pe.rank].contact.Address, nothing)))
		},
		func() error {
			if problem == nil {
				problem = pe.greetParent()
			}
			if problem == nil {
				return own(keyProblem, []byte(nothing))
			}
			return own(keyProblem, fmt.Appendf(nil, "rank %d: %v", pe.rank, problem))
		},
		pe.publishVerdict,
	} {
		err := step()
		if err == nil {
			err = pe.launcher.Barrier(pe.ctx)
		}
		if err != nil {
			return cmp.Or(pe.err(), problem, err)
		}
	}
	verdict, err := pe.launcher.Get(pe.ctx, 0, keyVerdict)
	if problem != nil || err != nil || string(verdict) == nothing {
		return cmp.Or(problem, err)
	}
	var rank int
	if _, err := fmt.Sscanf(string(verdict), "rank %d:", &rank); err == nil {
		pe.launcher.Blame(rank)
	}
	return errorOf(weft.ErrPeerLost, "%s", verdict)
}

// publishVerdict passes on the first PE's problem.
func (pe *PE) publishVerdict() (err error) {
	if pe.rank != 0 {
		return nil
	}
	verdict := []byte(nothing)
	for rank := 0; rank < pe.size && string(verdict) == nothing; rank++ {
		if verdict, err = pe.launcher.Get(pe.ctx, rank, keyProblem+strconv.Itoa(rank)); err != nil {
			return err
		}
	}
	return pe.launcher.Put(pe.ctx, keyVerdict, verdict)
}

func (pe *PE) publishPlan() error {
	if pe.rank != 0 {
		return nil
	}
	p := plan{Version: planVersion, Secret: rand.Text(), Hosts: make([]int, pe.size), InSight: true}
	first, situations := make(map[string]int), make([]situation, pe.size)
	for rank := range p.Hosts {
		text, err := pe.launcher.Get(pe.ctx, rank, keyPlace+strconv.Itoa(rank))
		if err != nil {
			return err
		}
		s := &situations[rank]
		if json.Unmarshal(text, s) != nil {
			p.Version = 0 // No PE accepts that.
		}
		if _, ok := first[s.Place]; !ok {
			first[s.Place] = rank
		}
		p.Hosts[rank] = first[s.Place]
		p.InSight = p.InSight && p.Hosts[rank] == 0 && s.Namespace != 0 && s.Namespace == pidNamespace()
		p.Debugged = p.Debugged || s.Debugged
	}
	p.PerCore = perCore(situations)
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return pe.launcher.Put(pe.ctx, keyPlan, text)
}

func (pe *PE) readPlan() (p plan, err error) {
	text, err := pe.launcher.Get(pe.ctx, 0, keyPlan)
	if err != nil {
		return p, err
	}
	if json.Unmarshal(text, &p) != nil || p.Version != planVersion || len(p.Hosts) != pe.size || len(p.PerCore) != pe.size {
		return p, errOtherVersion
	}
	return p, nil
}

func (pe *PE) listen(cfg weft.Config) error {
	p, err := pe.readPlan()
	if err != nil {
		return err
	}
	pe.hosts, pe.waiter.perCore = p.Hosts, p.PerCore[pe.rank]
	if !pmi.HasSecret(cfg) {
		cfg.Secret = []byte(p.Secret)
	}
	pe.fitToHost(&cfg, p)
	if pe.worker, err = newWorker(cfg); err != nil {
		return err
	}
	pe.worker.Handle(activeHello, pe.onHello)
	pe.worker.Handle(activeInquiry, pe.onInquiry)
	if err := pe.waiter.open(pe.ctx, pe.worker, config.SpinOf(cfg.Spin)); err != nil {
		return err
	}
	addr := net.JoinHostPort(pmi.Loopback(), "0")
	if slices.Max(p.Hosts) > 0 {
		addr = ":0"
	}
	listener, err := pe.worker.Listen(addr)
	if err != nil {
		return err
	}
	pe.background.Go(func() {
		// The worker serves accepted endpoints, and closes them in the end.
		for {
			if _, err := listener.Accept(pe.ctx); err != nil {
				return
			}
		}
	})
	pe.peers[pe.rank].contact = contact{pe.rank, listener.DialString(), os.Getpid()}
	return nil
}

// shareContacts tells every PE how to reach all the others, so that none needs the launcher again.
func (pe *PE) shareContacts() error {
	mine, _ := json.Marshal(pe.peers[pe.rank].contact)
	all, err := pe.poolOverTree(pe.ctx, mine)
	if err != nil {
		return pe.blame(pe.rank, err)
	}
	for contacts := json.NewDecoder(bytes.NewReader(all)); contacts.More(); {
		var c contact
		if contacts.Decode(&c) != nil || c.Rank < 0 || c.Rank >= pe.size {
			return errOtherVersion
		}
		pe.peers[c.Rank].contact = c
	}
	return nil
}

// formTeams makes the world, which finds out who really shares memory, and then the host's team.
func (pe *PE) formTeams() (err error) {
	everybody := make([]member, pe.size)
	for rank := range everybody {
		everybody[rank] = member{rank, worldID}
	}
	if pe.world, err = newTeam(pe, everybody); err != nil {
		return err
	}
	pe.hosts = pe.world.leaderOf
	var near []member
	for rank, host := range pe.hosts {
		if host == pe.hosts[pe.rank] {
			near = append(near, member{rank, hostID})
		}
	}
	pe.lastTeam.Store(hostID)
	pe.host, err = newTeam(pe, near)
	return err
}
