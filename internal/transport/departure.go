package transport

// A Departure says how far the frames that a link has taken have come.
type Departure uint8

// The stages of a departure.
const (
	InProcess Departure = iota // the end of this process would lose some
	InSystem                   // it could, if the peer sent anything afterwards
	Departed                   // this process can do no more for them
)

// A DepartureTeller is a [Link] that can tell without the help of the peer's library.
type DepartureTeller interface{ Departure() Departure }

// DepartureOf returns how far the link's frames are known to have come.
func DepartureOf(l Link) Departure {
	if d, ok := l.(DepartureTeller); ok {
		return d.Departure()
	}
	return InProcess
}
