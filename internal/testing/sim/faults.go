package main

const (
	engine   = "internal/engine/"
	progress = "internal/sched/progress/"
)

// faults are ones that weft has had, apart from the last three, which lose wake-ups.
// Neighbours with one name are one fault.
var faults = []fault{
	{"a Start call runs an inline handler", progress + "handlers.go", "return !l.aside", "return !l.aside || FAULT"},
	{"an inline handler runs before its data is there", engine + "msg/inbox.go", "case h.inline && !m.whole()", "case !FAULT && h.inline && !m.whole()"},
	{"an inline handler runs before its data is there", engine + "msg/claimed.go", "m.size > MaxInlineRead:", "(m.size > MaxInlineRead || FAULT && !m.whole()):"},
	{"handlers cannot read what came before a Close", engine + "msg/claimed.go", "(c.e.conn.Err() == nil || c.call != nil):", "(FAULT || c.e.conn.Err() == nil || c.call != nil):"},
	{"a handler's panic ends the process", engine + "msg/seat.go", "if s.calledOut {", "if s.calledOut && !FAULT {"},
	{"discarding a kept call leaves its caller waiting", engine + "msg/claimed.go", "(c.kept || unread", "(c.kept && !FAULT || unread"},
	{"a call waits for ever for a handler", engine + "msg/unhandled.go", "m.call.awaitHandler()", "if !FAULT { m.call.awaitHandler() }"},
	{"a timeout does not match DeadlineExceeded", engine + "msg/call.go", "if !c.deadline.IsZero() && !time.Now()", "if !FAULT && !c.deadline.IsZero() && !time.Now()"},
	{"a lease's second Close returns early", engine + "region/region.go", "r.shut()\n\tif late {", "if !late || !FAULT { r.shut() }\n\tif late {"},
	{"a lost peer matches io.EOF", engine + "close.go", "if errors.Is(err, io.EOF) {", "if errors.Is(err, io.EOF) && !FAULT {"},
	{"a waiter that may not spin keeps the lock from an inline handler", progress + "yield.go", "!l.Set.Paused && !l.Set.Mu.Wanted() {", "(FAULT || !l.Set.Paused && !l.Set.Mu.Wanted()) {"},
	{"a link is not polled after it is armed", "internal/sched/poll/set.go", "h.src.Arm()\n\tif h.src.Poll() {", "h.src.Arm()\n\tif !FAULT && h.src.Poll() {"},
	{"batched output does not start the watchdog", progress + "loop.go", "l.corked.Push(n, f)\n\tl.oweSoon()", "l.corked.Push(n, f)\n\tif !FAULT { l.oweSoon() }"},
	{"a poller leaves without a successor", progress + "wait.go", "\t\tl.handOver()\n", "\t\tif !FAULT { l.handOver() }\n"},
}
