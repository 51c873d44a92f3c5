package wire

// Features are what a worker can do beyond the first release. Each side lists
// its own in the hello, and a feature's frames go only to a peer that has listed it.
const (
	FeatureCalls uint64 = 1 << 0
	FeatureLists uint64 = 1 << 1
	// FeatureLongPaths is windows that grow with the path.
	FeatureLongPaths uint64 = 1 << 3
	FeatureGPU       uint64 = 1 << 4
)
