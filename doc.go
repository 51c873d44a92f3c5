// Package weft moves data between processes: calls, tagged and active messages,
// one-sided puts, gets and atomics, and byte streams, over shared memory, RDMA
// or TCP. It picks the transport and the protocol itself.
//
// A [Worker] listens or dials, which gives an [Endpoint]: a connection to one
// other worker. Messages are sent on an endpoint and matched by [Tag].
// A [Region] is memory that peers reach as a [Remote], with no help from its
// owner's code. [Endpoint.Conn] is a [net.Conn].
//
// # Rules that hold everywhere
//
// Every method is safe for concurrent use, and no call needs a progress loop.
//
// A []byte is any Go memory, of any length. When a blocking call or
// [Request.Wait] returns, with whatever error, weft no longer reads or writes
// the caller's buffer.
//
// Messages from one endpoint are matched in the order they were started,
// whatever protocol carries each. A receiver gets a message whole or gets an
// error. A send of up to 4 KiB does not wait for its receive while the receiver
// has room ([Config.MaxBuffered]); any other may. Once a send returns nil, the
// message is delivered unless the endpoint fails.
//
// When a context ends, the call returns its error promptly and the endpoint
// stays usable. (On RDMA, a peer that does not acknowledge within a second loses
// its endpoint.) An operation that finished first reports success, and a call
// whose context has ended already does nothing.
//
//   - A cancelled send is withdrawn. A receive that raced with it gets it whole
//     or fails with [ErrCanceled].
//   - A cancelled receive loses nothing silently: the message stays queued in
//     order, or its send fails with [ErrCanceled].
//   - A cancelled put or atomic may have taken effect, and still may. Only
//     closing its [Region] or lease makes its target safe to reuse.
//
// Misuse, such as a closed object or an ended request, gives an error. Errors
// work with [errors.Is], and name the operation and the peer. Nothing that a
// peer sends causes a panic.
package weft
