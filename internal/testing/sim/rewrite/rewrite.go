// Package rewrite turns ordinary Go into code that runs in package world. It
// replaces go statements, channel operations, the order of maps, and the names
// in a table, and lets other tasks in after each atomic operation. Every line
// keeps its number.
package rewrite

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
)

const (
	module = "github.com/weft-hpc/weft/"
	sim    = module + "internal/testing/sim/"
)

// standIns maps names to those that replace them. An empty one has the same name in package world.
var standIns = map[string]map[string]string{
	"time": {
		"Now": "", "Since": "", "Until": "", "Sleep": "", "After": "", "AfterFunc": "",
		"Timer": "", "NewTimer": "", "Ticker": "simworld.Timer", "NewTicker": "",
	},
	"context": {"WithTimeout": "", "WithDeadline": "", "AfterFunc": "simworld.ContextAfterFunc"},
	"sync": {
		"Mutex": "", "RWMutex": "simworld.Mutex", "Once": "", "OnceFunc": "", "OnceValue": "",
		"WaitGroup": "", "Cond": "", "NewCond": "", "Pool": "",
	},
	"runtime":     {"Gosched": "", "GOMAXPROCS": "", "AddCleanup": ""},
	"maps":        {"All": "", "Keys": "", "Values": "", "DeleteFunc": ""},
	"crypto/rand": {"Read": ""},
	"math/rand/v2": {
		"N": "", "IntN": "simworld.Rand().IntN", "Int64N": "simworld.Rand().Int64N", "Float64": "simworld.Rand().Float64",
		"Uint32": "simworld.Rand().Uint32", "Uint64": "simworld.Rand().Uint64",
	},
	module + "internal/base/cpu":        {"Pause": "simworld.Preempt"},
	module + "internal/sched/poll":      {"MoveThread": "simworld.Gosched"},
	module + "internal/testing/rig":     {"Eventually": ""},
	module + "internal/testing/testbed": {"Pause": "simworld.Sleep", "Rand": "simworld.Stream"},
	module + "internal/connect/wireup":  {"New": "simnetwork.New", "Node": "simnetwork.Node", "Listener": "simnetwork.Listener"},
}

// unsupported names would reach the real scheduler or clock.
var unsupported = []string{"time.Tick", "context.WithTimeoutCause", "context.WithDeadlineCause", "runtime.SetFinalizer", "sync.OnceValues"}

type edit struct {
	from, to int
	text     string
}

type rewriter struct {
	fset   *token.FileSet
	info   *types.Info
	source []byte
	edits  []edit
	comms  map[ast.Node]bool // the channel operations of select statements
	kept   map[string]bool   // declarations that keep imports in use
	err    error
}

// File returns the rewritten source of a file. Info must have Types and Uses.
func File(fset *token.FileSet, info *types.Info, file *ast.File, source []byte) ([]byte, error) {
	r := &rewriter{fset: fset, info: info, source: source, comms: map[ast.Node]bool{}, kept: map[string]bool{}}
	ast.Inspect(file, r.visit)
	slices.SortStableFunc(r.edits, func(a, b edit) int { return cmp.Or(a.from-b.from, a.to-b.to) })
	var body strings.Builder
	at := r.offset(file.Name.End())
	head := string(source[:at])
	for _, e := range r.edits {
		if e.from < at {
			return nil, fmt.Errorf("%s: two changes overlap at byte %d", fset.File(file.Pos()).Name(), e.from)
		}
		body.Write(source[at:e.from])
		body.WriteString(e.text)
		at = e.to
	}
	body.Write(source[at:])
	for _, name := range []string{"world", "network"} {
		if strings.Contains(body.String(), "sim"+name+".") {
			head += fmt.Sprintf("; import sim%s %q", name, sim+name)
		}
	}
	return []byte(head + body.String() + strings.Join(slices.Sorted(maps.Keys(r.kept)), "")), r.err
}

func (r *rewriter) offset(p token.Pos) int { return r.fset.Position(p).Offset }

// replace keeps the line breaks of what it removes.
func (r *rewriter) replace(from, to token.Pos, text string) {
	e := edit{r.offset(from), r.offset(to), text}
	e.text += strings.Repeat("\n", strings.Count(string(r.source[e.from:e.to]), "\n"))
	r.edits = append(r.edits, e)
}

// wrap puts text around a node, outside whatever is then done within it.
func (r *rewriter) wrap(before string, n ast.Node, after string) {
	r.replace(n.Pos(), n.Pos(), before)
	r.edits = slices.Insert(r.edits, 0, edit{r.offset(n.End()), r.offset(n.End()), after})
}

// take returns the rewritten text of an expression that is to move elsewhere.
func (r *rewriter) take(e ast.Expr) string {
	inner := *r
	inner.edits = nil
	ast.Inspect(e, inner.visit)
	r.err = inner.err
	slices.SortStableFunc(inner.edits, func(a, b edit) int { return cmp.Or(a.from-b.from, a.to-b.to) })
	text, at := "", r.offset(e.Pos())
	for _, change := range inner.edits {
		text += string(r.source[at:change.from]) + change.text
		at = change.to
	}
	return text + string(r.source[at:r.offset(e.End())])
}

func (r *rewriter) underlying(e ast.Expr) types.Type {
	if t := r.info.TypeOf(e); t != nil {
		return t.Underlying()
	}
	return nil
}

func (r *rewriter) visit(n ast.Node) bool {
	switch n := n.(type) {
	case *ast.SelectorExpr:
		r.name(n)
	case *ast.GoStmt:
		r.goStatement(n)
		return false
	case *ast.SelectStmt:
		r.selectStatement(n)
	case *ast.SendStmt:
		if r.comms[n] {
			ast.Inspect(n.Value, r.visit)
			return false
		}
		r.wrap("simworld.Send(", n, ")")
		r.replace(n.Chan.End(), n.Value.Pos(), ")(")
	case *ast.UnaryExpr:
		if n.Op == token.ARROW && !r.comms[n] {
			r.wrap("simworld.Receivable(", n.X, ")")
		}
		return !r.comms[n]
	case *ast.RangeStmt:
		switch r.underlying(n.X).(type) {
		case *types.Map:
			r.wrap("simworld.All(", n.X, ")")
		case *types.Chan:
			r.refuse(n, "ranging over a channel")
		}
	case *ast.AssignStmt:
		for _, left := range n.Lhs {
			r.store(left)
		}
	case *ast.IncDecStmt:
		r.store(n.X)
	case *ast.DeferStmt:
		r.comms[n.Call] = true // Wrapping it would make the call at once.
	case *ast.CallExpr:
		r.call(n)
	}
	return true
}

func (r *rewriter) refuse(n ast.Node, what string) {
	r.err = fmt.Errorf("%v: the simulator has no stand-in for %s", r.fset.Position(n.Pos()), what)
}

func (r *rewriter) name(n *ast.SelectorExpr) {
	qualifier, _ := n.X.(*ast.Ident)
	pkg, ok := r.info.Uses[qualifier].(*types.PkgName)
	if !ok {
		return
	}
	from, name := pkg.Imported().Path(), n.Sel.Name
	if slices.Contains(unsupported, from+"."+name) {
		r.refuse(n, path.Base(from)+"."+name)
	}
	standIn, ok := standIns[from][name]
	if !ok {
		return
	}
	r.replace(n.Pos(), n.End(), cmp.Or(standIn, "simworld."+name))
	// The file may have no other use for the import.
	scope := pkg.Imported().Scope()
	for _, each := range scope.Names() {
		if f, ok := scope.Lookup(each).(*types.Func); ok && f.Exported() && f.Signature().TypeParams() == nil {
			r.kept[fmt.Sprintf("var _ = %s.%s\n", pkg.Name(), each)] = true
			return
		}
	}
	r.kept[fmt.Sprintf("var _ = %s.Clone[map[int]int]\n", pkg.Name())] = true // Package maps has only generic functions.
}

// store numbers the keys of maps, since pointers have no order of their own.
func (r *rewriter) store(left ast.Expr) {
	index, ok := left.(*ast.IndexExpr)
	if !ok {
		return
	}
	if _, ok := r.underlying(index.X).(*types.Map); ok && r.info.Types[index.Index].Value == nil {
		r.wrap("simworld.Key(", index.Index, ")")
	}
}

func (r *rewriter) call(n *ast.CallExpr) {
	callee, ok := n.Fun.(*ast.SelectorExpr)
	if !ok || r.comms[n] {
		return
	}
	f, ok := r.info.Uses[callee.Sel].(*types.Func)
	if ok && f.Pkg() != nil && f.Pkg().Path() == "sync/atomic" && f.Signature().Results().Len() == 1 {
		r.wrap("simworld.Seen(", n, ")")
	}
}

// goStatement evaluates the function and its arguments at once, as Go does.
func (r *rewriter) goStatement(n *ast.GoStmt) {
	text, args := "{ simf := "+r.take(n.Call.Fun), ""
	for i, arg := range n.Call.Args {
		if known := r.info.Types[arg]; known.Value != nil || known.IsNil() {
			args += r.take(arg) + ","
			continue
		}
		name := "sima" + strconv.Itoa(i)
		text, args = text+"; "+name+" := "+r.take(arg), args+name+","
	}
	if n.Call.Ellipsis.IsValid() {
		args = strings.TrimSuffix(args, ",") + "..."
	}
	r.edits = append(r.edits, edit{r.offset(n.Pos()), r.offset(n.End()), text + "; simworld.Go(func() { simf(" + args + ") }) }"})
}

// selectStatement makes a switch, whose cases begin with a channel operation that is known not to block.
func (r *rewriter) selectStatement(n *ast.SelectStmt) {
	var names, channels, cases []string
	hasDefault := false
	for _, stmt := range n.Body.List {
		clause := stmt.(*ast.CommClause)
		if clause.Comm == nil {
			hasDefault = true
			continue
		}
		name := "simc" + strconv.Itoa(len(names))
		channel, test := r.channelOf(clause.Comm)
		r.replace(clause.Case, clause.Comm.Pos(), fmt.Sprintf("case %d: ", len(names)))
		r.replace(channel.Pos(), channel.End(), name)
		r.replace(clause.Colon, clause.Colon+1, ";")
		names, channels, cases = append(names, name), append(channels, r.take(channel)), append(cases, test+"("+name+")")
	}
	head := "switch "
	if len(names) > 0 {
		head += strings.Join(names, ", ") + " := " + strings.Join(channels, ", ") + "; "
	}
	head += fmt.Sprintf("simworld.Select(%v, %s) {", hasDefault, strings.Join(cases, ", "))
	if !hasDefault {
		head += ` default: panic("no case");`
	}
	r.replace(n.Pos(), n.Body.Lbrace+1, head)
}

func (r *rewriter) channelOf(comm ast.Stmt) (channel ast.Expr, test string) {
	var receive ast.Expr
	switch comm := comm.(type) {
	case *ast.SendStmt:
		r.comms[comm] = true
		return comm.Chan, "simworld.CanSend"
	case *ast.ExprStmt:
		receive = comm.X
	case *ast.AssignStmt:
		receive = comm.Rhs[0]
	}
	arrow := ast.Unparen(receive).(*ast.UnaryExpr)
	r.comms[arrow] = true
	return arrow.X, "simworld.CanReceive"
}
