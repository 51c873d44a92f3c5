package wire

// OfferWhole says that the data of a tagged message follows its Source, so that a short send
// that waits to be matched takes one round trip. It adds nothing to the offer's weight.
const OfferWhole uint16 = 1 << 14

// MaxWhole is the most bytes of such an offer. It is made only while the offers before it weigh less than that.
const MaxWhole = 256
