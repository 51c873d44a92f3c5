package memory

// A Locator lets another process of the same user on this host map a segment,
// without a connection to pass the descriptor over. The zero Locator finds nothing.
type Locator struct {
	PID, FD       int64
	Device, Inode uint64
}
