package transport

import "fmt"

// A TroubleTeller is a [Link] that may know why its peer is not being heard.
type TroubleTeller interface {
	// Trouble returns that reason, or nil.
	Trouble() error
}

// WithTrouble adds what a link knows, if anything, to the reason for giving it up. The link may be nil.
func WithTrouble(err error, l Link) error {
	if t, ok := l.(TroubleTeller); ok {
		if trouble := t.Trouble(); trouble != nil {
			return fmt.Errorf("%w; %w", err, trouble)
		}
	}
	return err
}
