//go:build cgo && linux

package bridge

// #include "bridge.h"
import "C"

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe" // for C's arrays, and to key a map by an address without keeping its object alive
	"weak"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
)

type worker struct {
	*weft.Worker
	closed atomic.Bool // its objects have lost their handles, or are about to

	mu        sync.Mutex
	endpoints map[uintptr]*entry[endpoint] // by the address of the weft.Endpoint

	handling sync.Mutex
	handlers map[uint16]*entry[queue]
}

// An endpoint that the program has dialled or accepted keeps its handle until the program closes
// it. Any other keeps it for as long as the engine has a use for the endpoint, so that a server
// which only answers calls need not close what it never asked for.
type endpoint struct {
	owned atomic.Pointer[weft.Endpoint]
	seen  weak.Pointer[weft.Endpoint]
}

func (e *endpoint) get() *weft.Endpoint {
	if owned := e.owned.Load(); owned != nil {
		return owned
	}
	return e.seen.Value()
}

func getEndpoint(id uint64) (*entry[endpoint], *weft.Endpoint, error) {
	if found := endpoints.find(id); found != nil {
		if e := found.value.get(); e != nil {
			return found, e, nil
		}
	}
	return nil, nil, endpoints.missing(id)
}

// endpoint returns the record of e, which it makes the first time.
func (w *worker) endpoint(e *weft.Endpoint) *entry[endpoint] {
	address := uintptr(unsafe.Pointer(e))
	w.mu.Lock()
	defer w.mu.Unlock()
	if found := w.endpoints[address]; found != nil && found.value.get() == e {
		return found
	}
	record := &entry[endpoint]{value: endpoint{seen: weak.Make(e)}}
	w.endpoints[address] = record
	// The cleanup must not reach e, as it would through the worker.
	runtime.AddCleanup(e, forgetEndpoint, collected{weak.Make(w), address, endpoints.add(w, record)})
	return record
}

type collected struct {
	worker  weak.Pointer[worker]
	address uintptr
	id      uint64
}

func forgetEndpoint(c collected) {
	endpoints.drop(c.id)
	if w := c.worker.Value(); w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		if found := w.endpoints[c.address]; found != nil && found.id == c.id {
			delete(w.endpoints, c.address)
		}
	}
}

// takeEndpoint makes a handle stale.
func takeEndpoint(id uint64) (*weft.Endpoint, error) {
	found, e, err := getEndpoint(id)
	if err == nil {
		_, err = endpoints.take(id)
		found.value.owned.Store(nil)
	}
	return e, err
}

// connected is the product of dialling and accepting.
type connected struct {
	*weft.Endpoint
	owned bool
}

func (c connected) deliver(w *worker, _ weft.Status, out *C.weft_status) {
	record := w.endpoint(c.Endpoint)
	if out.endpoint.id = C.uint64_t(record.id); c.owned {
		record.value.owned.Store(c.Endpoint)
	}
}

//export weft_go_new_worker
func weft_go_new_worker(f *C.struct_failure, environment **C.char, given *C.weft_config, id *C.uint64_t) C.int {
	adopt(environment)
	fields, err := configOf(given)
	if err != nil {
		return report(f, err)
	}
	typed, err := typedOf(given)
	if err != nil {
		return report(f, err)
	}
	w := &worker{endpoints: make(map[uintptr]*entry[endpoint]), handlers: make(map[uint16]*entry[queue])}
	if w.Worker, err = newWorker(fields, typed); err == nil {
		*id = C.uint64_t(workers.add(nil, &entry[*worker]{value: w}))
	}
	return report(f, err)
}

// adopt gives Go the variables as they are now. It has a copy from when the process started.
func adopt(environment **C.char) {
	now := make(map[string]string)
	for p := environment; p != nil && *p != nil; p = (**C.char)(unsafe.Add(unsafe.Pointer(p), unsafe.Sizeof(p))) {
		name, value, _ := strings.Cut(C.GoString(*p), "=")
		now[name] = value
	}
	// A name that Go refuses is not one of weft's.
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if _, kept := now[name]; !kept {
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range now {
		if os.Getenv(name) != value {
			_ = os.Setenv(name, value)
		}
	}
}

func configOf(c *C.weft_config) (weft.Config, error) {
	fields := weft.Config{
		Transports: []string{C.GoString(c.transports)}, Interfaces: []string{C.GoString(c.interfaces)}, SocketDir: C.GoString(c.socket_dir),
		PeerTimeout: time.Duration(c.peer_timeout), Spin: time.Duration(c.spin), MaxBuffered: int64(c.max_buffered),
		Shards: int(c.shards), Lanes: int(c.lanes), Insecure: bool(c.insecure), Encrypt: bool(c.encrypt), Reconnect: bool(c.reconnect),
	}
	others, err := sliceAt[C.weft_secret]((*unsafe.Pointer)(unsafe.Pointer(&c.accept_secrets)), c.accept_secret_count, "list of secrets")
	if err != nil {
		return fields, err
	}
	for i := range others {
		secret, err := sliceAt[byte](&others[i].data, others[i].len, "accepted secret")
		if err != nil {
			return fields, err
		}
		fields.AcceptSecrets = append(fields.AcceptSecrets, bytes.Clone(secret))
	}
	secret, err := sliceAt[byte](&c.secret.data, c.secret.len, "secret")
	fields.Secret = bytes.Clone(secret)
	return fields, err
}

func typedOf(c *C.weft_config) (config.Typed, error) {
	settings, err := sliceAt[C.weft_setting]((*unsafe.Pointer)(unsafe.Pointer(&c.settings)), c.setting_count, "list of settings")
	if err != nil {
		return nil, err
	}
	typed := make(config.Typed)
	for _, s := range settings {
		if err := typed.Set(C.GoString(s.name), C.GoString(s.value)); err != nil {
			return nil, invalid("%v", err)
		}
	}
	return typed, nil
}

// dropHandles follows the engine's close, so that a stale request means that its buffer is free.
func dropHandles(closed *entry[*worker]) {
	workers.drop(closed.id)
	w := closed.value
	w.closed.Store(true)
	for _, q := range queues.takeAll(w, nil) {
		_ = q.value.inner.Close() // Only a second close fails.
	}
	for _, r := range requests.takeAll(w, nil) {
		r.value.forget()
	}
	for _, m := range messages.takeAll(w, nil) {
		m.value.freeHeader()
	}
	listeners.takeAll(w, nil)
	endpoints.takeAll(w, nil)
	regions.takeAll(w, nil)
	remotes.takeAll(w, nil)
}

func closeWorker(id uint64) error {
	w, err := workers.get(id)
	if err != nil {
		return err
	}
	defer dropHandles(w)
	return w.value.Close()
}

//export weft_go_shutdown
func weft_go_shutdown(f *C.struct_failure, id C.uint64_t, timeout C.int64_t) C.int {
	w, err := workers.get(uint64(id))
	if err != nil {
		return report(f, err)
	}
	defer dropHandles(w)
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(timeout))
	defer cancel()
	return report(f, w.value.Shutdown(ctx))
}

//export weft_go_listen
func weft_go_listen(f *C.struct_failure, worker C.uint64_t, address *C.char, id *C.uint64_t) C.int {
	w, err := workers.get(uint64(worker))
	if err != nil {
		return report(f, err)
	}
	l, err := w.value.Listen(C.GoString(address))
	if err == nil {
		*id = C.uint64_t(listeners.add(w.value, &entry[*weft.Listener]{value: l}))
	}
	return report(f, err)
}

//export weft_go_text
func weft_go_text(f *C.struct_failure, which C.enum_text, id C.uint64_t, out **C.char) C.int {
	wipe(out)
	s, err := text(which, uint64(id))
	if err == nil {
		*out = C.CString(s)
	}
	return report(f, err)
}

func text(which C.enum_text, id uint64) (string, error) {
	switch which {
	case C.text_info, C.text_worker_stats:
		w, err := workers.get(id)
		if err != nil {
			return "", err
		}
		if which == C.text_info {
			return asJSON(w.value.Info())
		}
		return asJSON(w.value.Stats())
	case C.text_address, C.text_dial_string:
		l, err := listeners.get(id)
		if err != nil {
			return "", err
		}
		if which == C.text_address {
			return l.value.Addr().String(), nil
		}
		return l.value.DialString(), nil
	}
	switch _, e, err := getEndpoint(id); {
	case err != nil:
		return "", err
	case which == C.text_transport:
		return e.Transport(), nil
	case which == C.text_peer_address:
		return e.RemoteAddr().String(), nil
	case which == C.text_local_address:
		return e.Conn().LocalAddr().String(), nil
	default:
		return asJSON(e.Stats())
	}
}

func asJSON[T weft.Info | weft.Stats](v T) (string, error) {
	encoded, err := json.Marshal(v)
	return string(encoded), err
}
