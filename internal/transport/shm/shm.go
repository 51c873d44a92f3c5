// Package shm carries frames between two processes of one Linux host, through
// rings in sealed memfds. A Unix socket beside the rings wakes a sleeping peer,
// tells of its death and passes descriptors.
//
// The peer can write every shared byte at any time, so whatever is read from
// there is read once and checked. The race detector ignores mapped memory, and
// so sees neither races nor ordering in it.
package shm
