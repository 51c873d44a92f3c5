// Package rc carries frames and one-sided operations over RDMA reliable
// connections. It is a state machine over a [Device], with no clock of its own.
//
// An operation is posted only when all that it needs is there: slots in its
// link's send queue, a credit for the completion queue, read credits and, for a
// frame, room in its link's window. Otherwise it waits in its link's pending
// queue, which nothing overtakes, and an arbiter serves those queues in turn.
package rc
