// Package hook gives the C library the few things that it needs of package weft and
// that Go programs do not. Package weft sets the variables. They are any, because
// naming their types here would be an import cycle.
package hook

var (
	// NewWorker is a func(weft.Config, config.Typed) (*weft.Worker, error).
	NewWorker any

	// StartClaim is a func(*weft.Worker, weft.Match, *weft.Message) weft.Request. It is
	// Claim as a request, whose message is in the last argument once it has succeeded.
	StartClaim any

	// StartCallMessage is the same for CallMessage: a func(e *weft.Endpoint, deadline time.Time,
	// id uint16, header []byte, data weft.Buffer, into *weft.Message) weft.Request.
	StartCallMessage any

	// StartCall is Endpoint.StartCall with a deadline before its other arguments, and one weft.Flag.
	StartCall any

	// AnswerHeader is a func(*weft.Message) []byte, for such a message while it is unread.
	AnswerHeader any

	// IsCall is a func(*weft.Message) bool.
	IsCall any
)
