package wire

import "github.com/weft-hpc/weft/internal/transport"

// A sender that splices a file lends its pages to the system until the receiver has read them.

// OfferBorrowed asks the receiver to pull its last byte alone, once it has all the others.
// The answer shows that the send still stood, and so that the file could not yet be changed.
const OfferBorrowed uint16 = 1 << 15

// StreamReceipt asks whether the stream has arrived so far, and says that it has.
const StreamReceipt transport.Op = 0x4f // Aux 1 in the answer; A a number, which the answer repeats
