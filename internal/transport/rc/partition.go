package rc

// A partition key names an InfiniBand partition in 15 bits. Its top bit marks a
// full member; two limited members cannot reach each other.
const (
	PartitionMask = 0x7fff
	FullMember    = 0x8000
)

// ChoosePartition returns the index of the key to use from a port's table, or -1:
// the first full membership, or else the first limited one. Unless want is zero,
// only that partition counts.
func ChoosePartition(table []uint16, want uint16) int {
	limited := -1
	for i, key := range table {
		switch name := key & PartitionMask; {
		case name == 0, want != 0 && name != want&PartitionMask:
		case key&FullMember != 0:
			return i
		case limited < 0:
			limited = i
		}
	}
	return limited
}

// PartitionsMeet reports whether ports with these keys can reach each other.
func PartitionsMeet(a, b uint16) bool { return (a^b)&PartitionMask == 0 && (a|b)&FullMember != 0 }
