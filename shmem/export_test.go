package shmem

// LastInQueue returns the rank that last asked for the lock, or -1.
func LastInQueue(l *Lock) int {
	tail, _ := Load(l.words, l.home, wordTail)
	return int(tail) - 1
}
